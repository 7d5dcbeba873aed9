"""What both commands read and write."""

from pathlib import Path

from fl_lightning.core.errors import UserError
from fl_lightning.data import Dataset, FederatedData
from fl_lightning.data.samples import DataSplits


def new_policy_file(out: str) -> Path:
    file = Path(out, "policy.pt")
    if file.exists():
        raise UserError(f"{file} exists; move it away or choose another --out")
    return file


def read_splits(dataset: Dataset, root: str) -> DataSplits:
    data = FederatedData(dataset, root)
    data.prepare_data()
    data.setup("fit")
    return data.splits
