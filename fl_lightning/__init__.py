"""Federated learning that stays on course under poisoning attacks."""

import os
from pathlib import Path

# In a checkout, `callbacks/` and `configs/` lie beside the package instead of inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file() and (_checkout / "callbacks").is_dir():
    __path__.append(str(_checkout))

os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")

from fl_lightning.client import Client  # noqa: E402
from fl_lightning.data import FederatedData  # noqa: E402
from fl_lightning.errors import UserError  # noqa: E402
from fl_lightning.loop import FederatedLoop  # noqa: E402

__all__ = ["Client", "FederatedData", "FederatedLoop", "UserError"]
