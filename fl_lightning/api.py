"""`fit`, for scripts and notebooks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from fl_lightning.core import storage
from fl_lightning.experiment.building import Experiment
from fl_lightning.experiment.process import running
from fl_lightning.experiment.settings import Settings, options_from_mapping
from fl_lightning.outputs import folders


@dataclass(frozen=True)
class Run:
    """A run that has ended: its folder, what `summary.json` holds, and the trained network."""

    folder: Path
    summary: dict[str, Any]
    network: nn.Module

    @property
    def checkpoint(self) -> Path:
        return storage.last_checkpoint(self.folder)


def fit(
    config: str | Path | list[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    **more: Any,
) -> Run:
    """Do what the `fit` command does. A mistake raises `UserError`.

    Args:
        config: A YAML file or a shipped config's name, or several.
        settings: Options by their dotted names. A class may be given as itself.
        more: Options without a dot, such as `defense`, `out` and `ckpt_path`.
    """
    options = options_from_mapping({"config": config, **(settings or {}), **more})
    with running():
        experiment = Experiment(Settings.resolve(options))
        trainer = experiment.fit()
        folder = Path(trainer.default_root_dir)
        # Rank 0 alone has chosen and written the folder.
        summary = folders.read_summary(folder) if trainer.is_global_zero else {}
        folder, summary = trainer.strategy.broadcast((folder, summary))
    return Run(folder, summary, experiment.loop.trained.eval())
