import os

import torch

# The tests run in several processes of one thread each, and so do the commands that they start.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The sweeps take longest; begun last, they would leave the other worker idle."""
    items.sort(key=lambda item: item.path.name != "test_studies.py")
