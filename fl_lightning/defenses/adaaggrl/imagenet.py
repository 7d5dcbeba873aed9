"""Features from a ResNet18 trained on ImageNet."""

import torch
from torch import Tensor, nn
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from fl_lightning.core import hub
from fl_lightning.core.errors import UserError, check_range
from fl_lightning.defenses.adaaggrl.features import Features
from fl_lightning.defenses.server import Server

_MODEL = "timm/resnet18.a1_in1k"
_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_FILE = "model.safetensors"
_MEAN = [0.485, 0.456, 0.406]
_STD = [0.229, 0.224, 0.225]


class ImageNetFeatures(Features):
    """The 512 pooled features of timm's `resnet18.a1_in1k`, fetched from Hugging Face once.

    Args:
        weights: A local safetensors file to use instead.
        size: The side that images are scaled to.
    """

    def __init__(self, weights: str | None = None, size: int = 64) -> None:
        check_range("defense.features.size", size, 1)
        self.weights = weights
        self.size = size

    def setup(self, server: Server) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        if server.holdout.pixels is None:
            raise UserError("ImageNetFeatures needs images")
        self.pixels = server.holdout.pixels
        self.network = resnet18()
        try:
            file = self.weights or hf_hub_download(
                _MODEL, _FILE, revision=_REVISION, local_files_only=hub.offline()
            )
            self.network.load_state_dict(load_file(file))
        except Exception as error:  # the hub's client, safetensors and torch each have their own
            raise (UserError if self.weights else hub.failure)(
                f"cannot load {self.weights or _MODEL} ({type(error).__name__}). Fetch {_FILE} "
                f"from https://huggingface.co/{_MODEL} and pass it as --defense.features.weights"
            ) from error
        self.network.fc = nn.Identity()
        self.network.to(server.executor.device).eval()

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Tensor:
        images = nn.functional.interpolate(self.pixels.restore(inputs), self.size, mode="bilinear")
        return self.network(normalize(images.expand(-1, 3, -1, -1), _MEAN, _STD))
