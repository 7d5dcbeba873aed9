"""Sizes that cannot fit are refused before they are allocated."""

import psutil
import torch

from fl_lightning.core.errors import UserError

CPU = torch.device("cpu")


def total(device: torch.device = CPU) -> int:
    """The bytes that a device has."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def require(size: float, what: str, remedy: str, device: torch.device = CPU) -> None:
    if size > total(device):
        raise UserError(
            f"{what} would take at least {size / 2**30:,.1f} GB, but {device} has "
            f"{total(device) / 2**30:,.1f} GB; {remedy}"
        )
