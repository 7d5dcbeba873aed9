"""`fit`, for scripts and notebooks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from fl_lightning.arguments import words_for
from fl_lightning.execution.tuning import tune_process
from fl_lightning.fitting import Fitting
from fl_lightning.mistakes import unwrapped


@dataclass(frozen=True)
class Run:
    """A run that has ended: its folder, what `summary.json` holds, and the trained network."""

    folder: Path
    summary: dict[str, Any]
    network: nn.Module

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / "last.ckpt"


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
    tune_process()
    with unwrapped():
        done = Fitting(["fit", *words_for({"config": config, **(settings or {}), **more})])
    folder = Path(done.trainer.default_root_dir)
    done.trainer.strategy.barrier()  # rank 0 writes the summary
    return Run(folder, json.loads((folder / "summary.json").read_text()), done.model.trained.eval())
