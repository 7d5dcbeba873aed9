"""What marks the package's own networks."""

from torch import nn


class Network(nn.Module):
    """The command line looks for a name among these first, since torchvision has an MLP too."""
