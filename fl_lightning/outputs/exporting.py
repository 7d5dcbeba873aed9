"""`export`: the trained network, for use without this package."""

import json
from pathlib import Path

import torch
import yaml

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.networks import HuggingFace


def export(ckpt_path: str, out: str = "model.pt") -> None:
    """Write a run's network as a plain state dict, and what it takes to use it as JSON beside it.

    Of `HuggingFace`, it writes a folder with an adapter that peft loads.

    Args:
        ckpt_path: The run's checkpoint.
        out: The state dict's file; an adapter's folder lacks the suffix. The JSON file has the
            same name, ending in `.json`.
    """
    checkpoint = storage.load(Path(ckpt_path).expanduser(), "checkpoint of a run", "federation")
    notes = dict(checkpoint["federation"]["notes"])
    del notes["prefix"]
    if "config" in checkpoint:
        network = yaml.safe_load(checkpoint["config"])["network"]
        notes["network"] = network["class_path"]
        notes["arguments"] = network.get("init_args", {}) | notes["arguments"]
    is_adapter = notes.get("network", "").endswith(".HuggingFace")
    given = Path(out).expanduser()
    if given.is_dir() or given.suffix == ".json":
        raise UserError(f"--out is {out}, but must be a new file such as model.pt")
    target = given.with_suffix("") if is_adapter else given
    for file in (target, notes_file := given.with_suffix(".json")):
        if file.exists():
            raise UserError(f"{file} exists; move it away or choose another --out")
    if is_adapter:
        rebuilt = HuggingFace(**notes["arguments"])
        rebuilt.load_state_dict(storage.global_weights(checkpoint))
        rebuilt.model.peft_config["default"].revision = rebuilt.revision
        rebuilt.model.save_pretrained(target, save_embedding_layers=False)
        # The base model's own tokenizer or image processor does the rest.
        notes["preprocessing"] = {
            name: value
            for name, value in notes["preprocessing"].items()
            if name not in ("vocabulary", "divisor", "mean", "std")
        }
    else:
        with storage.replacing(target) as stream:
            torch.save(storage.global_weights(checkpoint), stream)
    storage.write_text(notes_file, json.dumps(notes, indent=1) + "\n")
    print(f"Wrote {target} and {notes_file}")
