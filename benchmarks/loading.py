"""Time and peak memory of reading users' files, at a usual size and at ten times that."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from fl_lightning.data import CSV, NPZ, ImageFolder

RNG = np.random.default_rng(0)


def table(path: Path, rows: int, **form: str) -> None:
    frame = pd.DataFrame(RNG.normal(size=(rows, 20)).round(4))
    frame.assign(label=RNG.choice(["a", "b"], rows)).to_csv(path, index=False, **form)


def texts(path: Path, rows: int) -> None:
    lines = [" ".join(map(str, words)) for words in RNG.zipf(1.3, (rows, 100)).tolist()]
    pd.DataFrame({"text": lines, "label": RNG.integers(2, size=rows)}).to_csv(path, index=False)


def arrays(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        np.savez(file, x=RNG.integers(256, size=(rows, 28, 28), dtype="u1"), y=np.arange(rows) % 10)


def images(path: Path, rows: int) -> None:
    for row in range(rows):
        (path / str(row % 10)).mkdir(parents=True, exist_ok=True)
        pixels = RNG.integers(256, size=(48, 64, 3), dtype="u1")
        Image.fromarray(pixels).save(path / str(row % 10) / f"{row}.jpg")


CASES = {
    "CSV, 20 numbers a row": (CSV, table, 20_000),
    "The same with decimal commas": (CSV, lambda *a: table(*a, sep=";", decimal=","), 20_000),
    "CSV, 100 words a row": (CSV, texts, 5_000),
    "NPZ, 28 × 28": (NPZ, arrays, 60_000),
    "JPEG files": (ImageFolder, images, 2_000),
}


def megabytes(field: str) -> float:
    """From Linux's account of this process."""
    return int(Path("/proc/self/status").read_text().partition(field + ":")[2].split()[0]) / 1024


def measure(reader: type, path: Path) -> tuple[float, float]:
    before, start = megabytes("VmRSS"), time.perf_counter()
    reader().read(path)
    return time.perf_counter() - start, megabytes("VmHWM") - before


def main() -> None:
    print(
        "| File | Rows | Seconds | MB | At 10 × the rows: time | Memory |",
        "| --- " * 6 + "|",
        sep="\n",
    )
    for name, (reader, write, rows) in CASES.items():
        metrics = []
        for count in (rows, 10 * rows):
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, get_context("spawn")) as fresh,
            ):
                write(Path(folder, "data"), count)
                metrics.append(fresh.submit(measure, reader, Path(folder, "data")).result())
        (seconds, memory), (longer, more) = metrics
        ratios = f"{longer / seconds:.1f}× | {more / memory:.1f}×"
        print(f"| {name} | {rows:,} | {seconds:.2f} | {memory:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
