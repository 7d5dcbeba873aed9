"""`export`: the trained network, for use without this package."""

import json
from pathlib import Path

import torch
import yaml

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError


def export(ckpt_path: str, out: str = "model.pt") -> None:
    """Write a run's network as a plain state dict, and what it takes to use it as JSON beside it.

    Args:
        ckpt_path: The run's checkpoint.
        out: The state dict's file. The JSON file has the same name, ending in `.json`.
    """
    checkpoint = storage.load(Path(ckpt_path).expanduser(), "checkpoint of a run", "federation")
    weights_file = Path(out).expanduser()
    if weights_file.is_dir() or weights_file.suffix == ".json":
        raise UserError(f"--out is {out}, but must be a file such as model.pt")
    for file in (weights_file, notes_file := weights_file.with_suffix(".json")):
        if file.exists():
            raise UserError(f"{file} exists; move it away or choose another --out")
    notes = dict(checkpoint["federation"]["notes"])
    del notes["prefix"]
    if "config" in checkpoint:
        network = yaml.safe_load(checkpoint["config"])["network"]
        notes["network"] = network["class_path"]
        notes["arguments"] = network.get("init_args", {}) | notes["arguments"]
    with storage.replacing(weights_file) as stream:
        torch.save(storage.global_weights(checkpoint), stream)
    storage.write_text(notes_file, json.dumps(notes, indent=1) + "\n")
    print(f"Wrote {weights_file} and {notes_file}")
