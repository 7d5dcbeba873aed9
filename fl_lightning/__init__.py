"""Federated learning that stays on course under poisoning attacks."""

import gc
import os
from pathlib import Path

# In a checkout, `callbacks/` and `configs/` lie beside the package instead of inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file() and (_checkout / "callbacks").is_dir():
    __path__.append(str(_checkout))

os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")

# Importing torch and Lightning makes no garbage, but sets off half a second of collections.
_collecting = gc.isenabled()
gc.disable()
try:
    from fl_lightning.client import Client
    from fl_lightning.data import FederatedData
    from fl_lightning.errors import UserError
    from fl_lightning.loop import FederatedLoop

    # isort: split
    from fl_lightning.api import fit
    from fl_lightning.exporting import export
finally:
    if _collecting:
        gc.enable()

__all__ = ["Client", "FederatedData", "FederatedLoop", "UserError", "export", "fit"]
