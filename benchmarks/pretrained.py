"""Peak memory of `fit --config minilm`, beside one client's training in plain peft. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

IMPORTS = """
import peft, pandas, torch, fl_lightning.cli.commands
from transformers import AutoModelForSequenceClassification as Model, AutoTokenizer, BertModel
"""
DATA = """
from pathlib import Path
splits = fl_lightning.data.IMDB(length=64).read(Path({root!r}))
"""
TRAINING = """
base = Model.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")).train()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(4):
    optimizer.zero_grad()
    model(torch.randint(30_000, (16, 64)), labels=torch.arange(16) % 2).loss.backward()
    optimizer.step()
"""


def megabytes(*words: str) -> float:
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words[:3]} failed")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    root = parser.parse_args().root
    imports = megabytes("-c", IMPORTS)
    with tempfile.TemporaryDirectory() as out:
        options = f"--data.root={root}", "--trainer.max_epochs=1", "--data.test=200", f"--out={out}"
        peaks = {
            "`fit`": megabytes("-m", "fl_lightning", "fit", "--config=minilm", *options),
            "Reading IMDB": megabytes("-c", IMPORTS + DATA.format(root=root)),
            "The base model and one client's training": megabytes("-c", IMPORTS + TRAINING),
        }
        checkpoint = Path(out, "checkpoints", "last.ckpt").stat().st_size
    print(f"| | Peak MB, beyond the imports' {imports:.0f} |\n| --- | --- |")
    for name, peak in peaks.items():
        print(f"| {name} | {peak - imports:.0f} |")
    print(f"\nThe checkpoint has {checkpoint / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
