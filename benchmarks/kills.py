"""Kills one run twenty times with SIGKILL, and compares its end with an unbroken run's.

Every third kill waits until a checkpoint is being written; the others come at random moments.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KILLS = 20
FIT = [sys.executable, "-m", "fl_lightning", "fit"]
OPTIONS = "--config=quickstart --network.width=8 --trainer.max_epochs=100 --checkpoint.every=2"


def start(out: Path) -> subprocess.Popen:
    last = out / "checkpoints" / "last.ckpt"
    words = [f"--ckpt_path={last}"] if last.exists() else [*OPTIONS.split(), f"--out={out}"]
    return subprocess.Popen([*FIT, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for_write(process: subprocess.Popen, file: Path, since: float) -> None:
    while process.poll() is None:
        try:
            if file.stat().st_mtime > since:
                return
        except FileNotFoundError:
            pass
        time.sleep(0.0005)
    raise SystemExit(f"the run ended by itself, with exit code {process.returncode}")


def main() -> None:
    chance, in_saves = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        whole, broken = Path(folder, "whole"), Path(folder, "broken")
        partial = broken / "checkpoints" / "last.ckpt.tmp"
        for kill in range(KILLS):
            began, process = time.time(), start(broken)
            wait_for_write(process, broken / "config.yaml", began)
            time.sleep(chance.uniform(0, 1.2) if kill else 0)
            if kill % 3 == 2:
                wait_for_write(process, partial, began)
            process.kill()
            process.wait()
            in_saves += partial.exists() and partial.stat().st_mtime > began
        for out in (broken, whole):
            start(out).wait()
        models = [
            json.loads((o / "summary.json").read_text())["model_sha256"] for o in (whole, broken)
        ]
        names = "metrics.csv", "clients.csv"
        tables = all((whole / name).read_text() == (broken / name).read_text() for name in names)
    print(f"{KILLS} kills, {in_saves} during a save.")
    print(f"Same model: {models[0] == models[1]}. Same tables: {tables}.")
    raise SystemExit(models[0] != models[1] or not tables)


if __name__ == "__main__":
    main()
