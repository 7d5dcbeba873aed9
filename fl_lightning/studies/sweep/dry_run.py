"""Checks a study's cells without running a round."""

import json
from dataclasses import dataclass, replace

import torch

from fl_lightning.core import hub
from fl_lightning.core.errors import UserError
from fl_lightning.core.migration import Tree
from fl_lightning.data.samples import DataSplits
from fl_lightning.experiment.building import Experiment
from fl_lightning.experiment.process import plain_errors
from fl_lightning.experiment.settings import Settings
from fl_lightning.studies.sweep.fingerprint import Fingerprint, fingerprint
from fl_lightning.studies.sweep.study import TUNING, Cell

_SEED = "seed_everything"


@dataclass(frozen=True)
class Checked:
    """A cell's settings, its code, and its data's checksum, unless that awaits a download."""

    settings: Tree
    code: Fingerprint
    checksum: str | None


class DryRun:
    """Sets each cell up as far as its first round. Each data set is read once.

    Of cells that differ only in their seed, the first stands for all.
    """

    def __init__(self, download: bool, defaults: int) -> None:
        self.download = download
        self.defaults = defaults
        self._read: dict[str, DataSplits] = {}
        self._checked: dict[str, Checked] = {}

    @property
    def notes(self) -> list[str]:
        return [note for splits in self._read.values() for note in splits.notes]

    def __call__(self, cell: Cell, begun: bool) -> Checked:
        options = [option for option in cell.options if option[0] != _SEED]
        key = repr([cell.labels, options, begun])
        if key not in self._checked:
            self._checked[key] = self._set_up(cell, begun)
        checked = self._checked[key]
        return replace(checked, settings=checked.settings | {_SEED: cell.seed})

    def _set_up(self, cell: Cell, begun: bool) -> Checked:
        try:
            with plain_errors():
                settings = Settings.resolve([("defaults", self.defaults), *cell.options])
                if TUNING in cell.labels and not settings.tree["data"]["validation"]:
                    raise UserError("tuning needs data.validation, so as not to use the test set")
                if cell.start and settings.tree["model"]["init_from"]:
                    raise UserError("model.init_from belongs under the study's start")
                checksum = self._check(Experiment(settings), begun)
                return Checked(settings.tree, fingerprint(settings.tree), checksum)
        except UserError as error:
            raise UserError(f"cell {cell.name}: {error}") from None

    def _check(self, experiment: Experiment, begun: bool) -> str | None:
        settings = experiment.settings.tree
        data = experiment.data
        if settings["trainer"]["devices"] != 1 or settings["trainer"]["num_nodes"] != 1:
            raise UserError("a cell runs on one device; use --workers in place of trainer.devices")
        rounds = experiment.trainer([]).max_epochs
        if data.dataset.needs_download(data.root) and not self.download:
            experiment.loop.check([str(client) for client in range(data.clients)])
            return None
        key = json.dumps([settings["data"]["dataset"], settings["data"]["root"]])
        if key not in self._read:
            data.prepare_data()
            data.setup("fit")
            self._read[key] = data.splits  # as read, before a network has tokenized them
        data.splits = self._read[key]
        data.setup("fit")
        experiment.loop.resumed = begun
        try:
            with hub.downloads(self.download):
                experiment.loop.assemble(data, torch.device("cpu"))
        except hub.NotDownloaded:
            return None
        if not begun:
            experiment.loop.check_start(rounds)
        return data.checksum
