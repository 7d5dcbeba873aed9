"""From configs, options and checkpoints to one checked tree of settings."""

from fl_lightning.experiment.settings.options import (
    Options,
    options_from_argv,
    options_from_mapping,
)
from fl_lightning.experiment.settings.resolution import Settings

__all__ = ["Options", "Settings", "options_from_argv", "options_from_mapping"]
