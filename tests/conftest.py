import os

import torch

# The tests run in one process for each core, and so do the commands that they start.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
