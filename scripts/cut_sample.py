"""Cut the shipped Fashion-MNIST sample from Debian's `dataset-fashion-mnist` package.

It takes the first 800 training and the first 200 test images of each class.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

TARGET = Path(__file__).parent.parent / "fl_lightning" / "data" / "sample" / "fashion.npz"


def read(file: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    folder = parser.parse_args().folder
    arrays = {}
    for split, stem, count in (("train", "train", 800), ("test", "t10k", 200)):
        images = read(folder / f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(folder / f"{stem}-labels-idx1-ubyte.gz", 8)
        chosen = np.sort(np.concatenate([np.flatnonzero(labels == c)[:count] for c in range(10)]))
        arrays |= {f"x_{split}": images[chosen], f"y_{split}": labels[chosen]}
    np.savez_compressed(TARGET, **arrays)


if __name__ == "__main__":
    main()
