"""Which training samples the server keeps."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import generator
from fl_lightning.data.partition import rank_in_group

HoldoutSplit = Literal["natural", "balanced"]


def cut_holdout(
    labels: Tensor,
    owners: Tensor | None,
    size: int,
    split: HoldoutSplit,
    seed: int,
    purpose: str = "holdout",
) -> tuple[Tensor, Tensor]:
    """The indices of the server's samples, and those of the clients'.

    The classes take turns, so that any head of the holdout has the same class shares as the whole.
    A client that the data names keeps a sample. Under `natural`, so does each class.
    """
    position = rank_in_group(labels, generator(seed, purpose)).double()
    reserved = torch.zeros(len(labels), dtype=torch.bool)
    if owners is not None:
        reserved |= rank_in_group(owners, generator(seed, "kept")) == 0
    if split == "natural":
        class_size = labels.bincount()[labels]
        reserved |= position == class_size - 1
        position = (position + 0.5) / class_size
    if size > (free := int((~reserved).sum())):
        raise UserError(
            f"data.{purpose} is {size}, but must be at most {free}, so that the clients keep every "
            "class and each of them a sample"
        )
    order = torch.from_numpy(np.lexsort([labels.numpy(), position.numpy(), reserved.numpy()]))
    return order[:size], order[size:]
