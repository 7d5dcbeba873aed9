"""The run folder of a Flower federation."""

import json
from pathlib import Path
from typing import Any

import yaml

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import CONFIG_FORMAT_KEY, FORMAT
from fl_lightning.defenses import Defense
from fl_lightning.federation.record import Record
from fl_lightning.outputs import folders
from fl_lightning.outputs.curves import Curves
from fl_lightning.outputs.round_tables import RoundTables
from fl_lightning.outputs.tally import Tally


class FlowerFolder:
    """Has the files of a simulated run, so that `report` and TensorBoard read it too.

    Attributes:
        saved: The strategy's state after the last whole round in the folder, if there is one.
    """

    def __init__(self, folder: Path, defense: Defense, seed: int) -> None:
        self.folder = folder
        self.tally = Tally()
        self.saved = None
        config = _config(defense, seed)
        if not folders.has_settings(folder, config) or folders.foreign_files(folder, config):
            raise UserError(f"{folder} holds files that are not this federation's")
        if storage.last_checkpoint(folder).exists():
            contents = storage.load(folder, "saved strategy", "strategy")
            self.tally.load_state_dict(contents["tally"])
            self.saved = contents["strategy"]
        rounds = self.saved["rounds"] if self.saved else 0
        self.tables = RoundTables(folder, folder, rounds)
        self.curves = Curves(folder, rounds)
        storage.write_text(folder / folders.CONFIG, config)

    def append(self, record: Record, state: dict[str, Any]) -> None:
        self.tally.add(record, record.seconds["round"])
        self.tables.append(record)
        self.curves.append(record)
        contents = {"strategy": state, "tally": self.tally.state_dict()}
        storage.save(contents, storage.last_checkpoint(self.folder))
        summary = self.tally.summary(False) | {"model_sha256": None, "interrupted": False}
        storage.write_text(self.folder / folders.SUMMARY, json.dumps(summary, indent=2) + "\n")


def _config(defense: Defense, seed: int) -> str:
    rule = type(defense)
    config = {
        CONFIG_FORMAT_KEY: FORMAT,
        "flower": True,
        "seed_everything": seed,
        "defense": {"class_path": f"{rule.__module__}.{rule.__name__}"},
        "attack": None,
        "model": {"evaluate_last": 1},
    }
    return yaml.safe_dump(config, sort_keys=False)
