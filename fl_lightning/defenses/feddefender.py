"""FedDefender: Park et al., KDD 2023. It is a client, and goes with any server rule."""

from contextlib import ExitStack
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torchvision.models import ResNet

from fl_lightning.client import Client
from fl_lightning.core.layout import last_linear
from fl_lightning.data import Batch

_TEMPERATURE = 2
_NEIGHBOURS = 10


def distillation_loss(logits: Tensor, auxiliary: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy; the auxiliary head learns from the global model as far as that agrees with
    the label, and the main head from the auxiliary one."""
    hard = F.one_hot(labels, logits.shape[1]).to(logits)
    soft = (teacher / _TEMPERATURE).softmax(1)
    refined = hard.lerp(soft, F.cosine_similarity(soft, hard)[:, None])
    main, side = ((z / _TEMPERATURE).log_softmax(1) for z in (logits, auxiliary))
    follow = F.kl_div(main, side.detach(), reduction="batchmean", log_target=True)
    return F.cross_entropy(logits, labels) + F.cross_entropy(side, refined) + follow


def perturbed_labels(features: Tensor, labels: Tensor) -> Tensor:
    """Half of the samples, drawn at random, take the label of one of their nearest batch-mates."""
    count = len(labels)
    neighbours = min(_NEIGHBOURS, len(labels) - 1)
    noisy = labels.clone()
    if neighbours:
        distances = torch.cdist(features, features).fill_diagonal_(torch.inf)
        nearest = distances.topk(neighbours, largest=False).indices
        rows = torch.randperm(count)[: count // 2]
        noisy[rows] = labels[nearest[rows, torch.randint(neighbours, rows.shape)]]
    return noisy


class FedDefender(Client):
    """Local training that resists a poisoned global model, by distillation and by a meta step.

    The network gains an auxiliary head, which is aggregated like any other parameter.

    Args:
        lr: Learning rate.
        batch_size: Samples a step.
        epochs: Passes over the shard each visit.
    """

    network: _TwoHeads

    def __init__(self, lr: float = 0.01, batch_size: int = 64, epochs: int = 1) -> None:
        super().__init__(lr, batch_size, epochs)

    def extend(self, network: nn.Module, example: Batch) -> nn.Module:
        self.task.require_classes(self)
        return _TwoHeads(network, example[0][:2])

    def on_train_start(self) -> None:
        self._teacher = (deepcopy(self.network.main).eval(),)  # in a tuple, so not a submodule

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        inputs, labels = batch
        main = self.network.main
        logits, middle, features = self.network.look_inside(inputs)
        with torch.no_grad():
            teacher = self._teacher[0](inputs)
            noisy = perturbed_labels(features, labels)
        weights = {name: p for name, p in main.named_parameters() if p.requires_grad}
        gradients = torch.autograd.grad(
            F.cross_entropy(logits, noisy),
            list(weights.values()),
            create_graph=True,
            materialize_grads=True,
        )
        misled = {k: w - self.lr * g for (k, w), g in zip(weights.items(), gradients, strict=True)}
        scratch = {name: buffer.clone() for name, buffer in main.named_buffers()}
        recovery = F.cross_entropy(functional_call(main, misled | scratch, inputs), labels)
        return distillation_loss(logits, self.network.head(middle), teacher, labels) + recovery

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr, momentum=0.9, weight_decay=1e-5)


class _TwoHeads(nn.Module):
    """A network with a second classifier on a middle layer. Predictions are the network's own."""

    def __init__(self, main: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        self.head: nn.Module = nn.Identity()  # listed first, so the last linear layer stays main's
        self.main = main
        self.last = last_linear(main)
        kinds = nn.Conv1d | nn.Conv2d | nn.Linear
        layers = [name for name, module in main.named_modules() if isinstance(module, kinds)]
        self.middle = "layer2" if isinstance(main, ResNet) else layers[(len(layers) - 1) // 2]
        with torch.no_grad():
            logits, middle, _ = self.eval().look_inside(inputs)
        width = middle.shape[1]
        classes = logits.shape[1]
        if isinstance(main, ResNet):
            deeper = _Gate(width), _separable(width, 2 * width), _separable(2 * width, 4 * width)
            self.head = nn.Sequential(*deeper, _Pool(), nn.Linear(4 * width, classes))
        else:
            self.head = nn.Sequential(nn.ReLU(), _Pool(), nn.Linear(width, classes))
        self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.main(inputs)

    def look_inside(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the middle layer's output, and the last layer's input."""
        seen: dict[str, Tensor] = {}
        middle = self.main.get_submodule(self.middle)
        last = self.main.get_submodule(self.last)
        with ExitStack() as hooks:
            hooks.enter_context(middle.register_forward_hook(lambda _, x, y: seen.update(middle=y)))
            hooks.enter_context(last.register_forward_hook(lambda _, x, y: seen.update(last=x[0])))
            return self.main(inputs), seen["middle"], seen["last"]


class _Pool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], -1).mean(2)


class _Gate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(_separable(width, width), nn.BatchNorm2d(width), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return x * F.interpolate(self.attention(x), x.shape[2:], mode="bilinear").sigmoid()


def _separable(width: int, out: int) -> nn.Module:
    layers: list[nn.Module] = []
    for stride, channels in ((2, width), (1, out)):
        layers += [
            nn.Conv2d(width, width, 3, stride, padding=1, groups=width, bias=False),
            nn.Conv2d(width, channels, 1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)
