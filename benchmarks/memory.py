"""Runs the `emnist` config for 200 rounds and prints its peak memory as it goes. Linux only."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    root = parser.parse_args().root
    with tempfile.TemporaryDirectory() as out:
        words = ["fit", "--config=emnist", f"--data.root={root}", f"--out={out}"]
        command, metrics = [sys.executable, "-m", "fl_lightning", *words], Path(out, "metrics.csv")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            for round in (10, 25, 50, 100, 150, 200):
                while not metrics.exists() or metrics.read_text().count("\n") <= round:
                    if process.poll() is not None:
                        raise SystemExit("the run ended early")
                    time.sleep(1)
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e9
                print(f"round {round}: peak {peak:.2f} GB", flush=True)
            process.terminate()


if __name__ == "__main__":
    main()
