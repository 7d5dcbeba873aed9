"""Checks a study's cells without running a round."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import yaml

from fl_lightning import FederatedData, UserError
from fl_lightning.fitting import Fitting
from fl_lightning.mistakes import unwrapped
from fl_lightning.studies.study import Cell


@dataclass(frozen=True)
class Checked:
    """A cell's settings as YAML, and its data's checksum, unless that awaits a download."""

    settings: str
    checksum: str | None


class _Unrun(Fitting):
    """Builds what `fit` would. The parsers take longest to make, so they are made once."""

    _parsers: ClassVar[list[Any]] = []

    def setup_parser(self, *args: Any, **kwargs: Any) -> None:
        if not self._parsers:
            super().setup_parser(*args, **kwargs)
            self._parsers.extend([self.parser, self._subcommand_parsers])
        self.parser, self._subcommand_parsers = self._parsers

    def _run_subcommand(self, subcommand: str) -> None:
        pass


class Rehearsal:
    """Sets each cell up as far as its first round. Each data set is read once."""

    def __init__(self, download: bool) -> None:
        self.download = download
        self._read: dict[str, FederatedData] = {}

    def __call__(self, cell: Cell) -> Checked:
        try:
            with unwrapped():
                return self._check(_Unrun(["fit", *cell.words]))
        except UserError as error:
            raise UserError(f"cell {cell.name}: {error}") from None

    def _check(self, run: Fitting) -> Checked:
        settings, data = yaml.safe_load(run.settings), run.datamodule
        if settings["trainer"]["devices"] != 1 or settings["trainer"]["num_nodes"] != 1:
            raise UserError("a cell runs on one device; use --workers in place of trainer.devices")
        if data.dataset.needs_download(data.root) and not self.download:
            run.model.check(data.clients)
            return Checked(run.settings, None)
        key = json.dumps([settings["data"]["dataset"], settings["data"]["root"]])
        if key not in self._read:
            data.prepare_data()
            data.setup("fit")
            self._read[key] = data
        data.corpus, data.checksum = self._read[key].corpus, self._read[key].checksum
        run.model.assemble(data, torch.device("cpu"))
        return Checked(run.settings, data.checksum)
