"""Federated learning that stays on course under poisoning attacks.

The names below are imported at first use, so that a command can begin before torch has loaded.
"""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_lightning.core.importing import import_quickly

if TYPE_CHECKING:
    from fl_lightning.api import fit
    from fl_lightning.client import Client
    from fl_lightning.core.errors import UserError
    from fl_lightning.data import FederatedData
    from fl_lightning.loop import FederatedLoop
    from fl_lightning.outputs.exporting import export

__all__ = ["Client", "FederatedData", "FederatedLoop", "UserError", "export", "fit"]
_MODULES = {
    "Client": "client",
    "FederatedData": "data",
    "FederatedLoop": "loop",
    "UserError": "core.errors",
    "export": "outputs.exporting",
    "fit": "api",
}

# In a checkout, `callbacks/` and `configs/` lie beside the package instead of inside it.
_checkout = Path(__file__).parent.parent
if (_checkout / "pyproject.toml").is_file() and (_checkout / "callbacks").is_dir():
    __path__.append(str(_checkout))

os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")


def __getattr__(name: str) -> Any:
    module_name = f"{__name__}.{_MODULES.get(name, name)}"
    if name.startswith("_") or find_spec(module_name) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_quickly(module_name)
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
