"""A visit's optimiser, at the learning rate of its round."""

import warnings
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fl_lightning.client import Client
from fl_lightning.core.errors import UserError


def scheduled_optimizer(client: Client) -> tuple[Optimizer, list[LRScheduler]]:
    """The optimiser, and the schedulers that go by steps. The others have been run to the round."""
    optimizer, schedules = _unpack(client, client.configure_optimizers())
    if client.round_scheduler:
        schedules.append({"scheduler": client.round_scheduler(optimizer)})
    by_step = []
    for schedule in schedules:
        if isinstance(schedule["scheduler"], ReduceLROnPlateau):
            raise UserError("ReduceLROnPlateau cannot run in a client, which has no metric for it")
        if schedule.get("interval") == "step":
            by_step.append(schedule["scheduler"])
            continue
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of no step before
            for _ in range(client.current_epoch // schedule.get("frequency", 1)):
                schedule["scheduler"].step()
    for group in optimizer.param_groups:
        group["lr"] *= client.lr_decay**client.current_epoch
    return optimizer, by_step


def _unpack(client: Client, configured: Any) -> tuple[Optimizer, list[dict[str, Any]]]:
    """From any of the forms that Lightning allows for one optimiser."""
    schedulers = []
    if (
        isinstance(configured, list | tuple)
        and len(configured) == 2
        and isinstance(configured[1], list)
    ):
        configured, schedulers = configured
    if isinstance(configured, list | tuple) and len(configured) == 1:
        configured = configured[0]
    if isinstance(configured, dict):
        schedulers = [configured["lr_scheduler"]] if "lr_scheduler" in configured else []
        configured = configured.get("optimizer")
    if not (isinstance(configured, Optimizer) and client.automatic_optimization):
        raise UserError(
            f"{type(client).__name__} must have one optimiser, and automatic optimisation"
        )
    return configured, [s if isinstance(s, dict) else {"scheduler": s} for s in schedulers]
