"""How well some samples' gradient matches a given one, and how to improve them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn.functional import cosine_similarity

from fl_lightning.core import geometry
from fl_lightning.core.layout import Tensors
from fl_lightning.execution import Executor
from fl_lightning.execution.lowering import tiles
from fl_lightning.execution.precision import full_precision
from fl_lightning.inversion.embeddings import EmbeddingBypass

_NUDGE = 1e-2  # the distance between models, where a second derivative is a finite difference
_GROUP_BYTES = {"cpu": 2**25, "cuda": 2**30}  # for one client's samples in the network at once
_GROUP_COPIES = 4  # of the weights; a smaller group than that would save little


class Problem(NamedTuple):
    """What stays the same through a fit: the models, and the gradients to match."""

    tensors: Tensors
    targets: Tensors
    target_squares: Tensors


def total_variation(images: Tensor) -> Tensor:
    """Mean absolute horizontal plus vertical difference, for each of `[n, ...]`."""
    return sum(images.diff(dim=axis).abs().flatten(1).mean(1) for axis in (-1, -2))  # type: ignore[return-value]


class GradientMatch:
    """The objective 1 − cosine + tv · total variation, for several clients at once.

    Attributes:
        start: The `samples` inputs that a fit starts from.
        group: How many of a client's samples are in the network at once.
        batched: Whether the clients go through `vmap`; otherwise there must be one.
        twice_differentiable: If not, second derivatives are finite differences.
    """

    def __init__(self, executor: Executor, samples: int, tv: float) -> None:
        self.executor = executor
        self.layout = executor.layout
        self.tv = tv
        self.batched = executor.batched and not executor.convolves_one_by_one
        self.network = executor.copy(executor.lowered if self.batched else executor.single)
        inputs = executor.example[0]
        self.start = inputs.new_zeros(samples, *inputs.shape[1:])
        self._bypass = None
        if not inputs.is_floating_point():
            self._bypass = EmbeddingBypass(self.network, inputs, samples)
            self.start = self._bypass.start
        budget = max(_GROUP_BYTES[inputs.device.type], _GROUP_COPIES * 4 * self.layout.trainable)
        self.group = max(1, budget // executor.sample_bytes)
        self.twice_differentiable = True

    @torch.enable_grad()
    def problem(self, models: Tensor, directions: Tensor) -> Problem:
        targets = {name: view.contiguous() for name, view in self.layout.views(directions).items()}
        tensors = {
            name: view.detach().contiguous().requires_grad_(name in targets)
            for name, view in self.layout.views(models).items()
        }
        tensors |= tiles(self.network, self.layout.cast(tensors))
        return Problem(tensors, targets, {name: _squares(t) for name, t in targets.items()})

    @torch.enable_grad()
    def derivatives(
        self, problem: Problem, inputs: Tensor, logits: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The cosines, the objective's gradients by the inputs and by the logits, and the cosines
        over the biases alone."""
        tensors, targets, target_squares = problem
        groups = [
            (some.detach().requires_grad_(), labels.detach().requires_grad_())
            for some, labels in zip(
                inputs.split(self.group, 1), logits.split(self.group, 1), strict=True
            )
        ]
        # Of several groups, each is run again below, so that one graph is in memory at a time.
        kept = self.twice_differentiable and len(groups) == 1
        gradients = self._gradients(problem, *groups[0], differentiable=kept)
        for group in groups[1:]:
            more = self._gradients(problem, *group, differentiable=False)
            gradients = {name: gradients[name] + more[name] for name in gradients}
        pairs = [(g, targets[name]) for name, g in gradients.items()]

        # d(1 − cos)/dg = (g · <g,t>/|g|² − t) / (|g||t|). Seeding the backward pass with the
        # bracket, and dividing after, spares several passes over every parameter.
        with torch.no_grad(), full_precision():
            along = _total([_dots(g, t) for g, t in pairs])
            bias_cosine = torch.zeros_like(along)
            if biases := [pair for pair in pairs if pair[0].dim() == 2]:
                ours, wanted = (torch.cat(side, 1) for side in zip(*biases, strict=True))
                bias_cosine = cosine_similarity(ours, wanted)
            squares = _total([_squares(g) for g, _ in pairs])
            reach = _total([target_squares[name] for name in gradients])
            scale = geometry.ratio(1, (squares * reach).sqrt())
            slope = geometry.ratio(along, squares)
            seeds = {
                name: torch.addcmul(targets[name], g, by_row(-slope, g))
                for name, g in gradients.items()
            }

        def of_group(group: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            if not self.twice_differentiable:
                return self._differences(tensors, seeds, *group)
            own = gradients if kept else self._gradients(problem, *group, differentiable=True)
            return torch.autograd.grad(
                list(own.values()), group, list(seeds.values()), materialize_grads=True
            )

        whole = (torch.cat(parts, 1) for parts in zip(*map(of_group, groups), strict=True))
        by_inputs, by_logits = (part * by_row(-scale, part) for part in whole)
        if self.tv:
            inputs = inputs.detach().requires_grad_()
            by_inputs += self.tv * torch.autograd.grad(total_variation(inputs).sum(), inputs)[0]
        # A model that overflows gives no direction and no similarity.
        cosine, by_inputs, by_logits = (
            part.nan_to_num(0, 0, 0) for part in (along * scale, by_inputs, by_logits)
        )
        return cosine, by_inputs, by_logits, bias_cosine

    def _gradients(
        self, problem: Problem, inputs: Tensor, logits: Tensor, differentiable: bool
    ) -> Tensors:
        """These samples' part of the gradient, for the parameters that have one."""
        names = [name for name in problem.tensors if name in problem.targets]
        found = torch.autograd.grad(
            self._total_loss(problem.tensors, inputs, logits),
            [problem.tensors[name] for name in names],
            retain_graph=True,
            create_graph=differentiable,
            allow_unused=True,
        )
        return {name: g.to_dense() for name, g in zip(names, found, strict=True) if g is not None}

    def _differences(
        self, tensors: dict[str, Tensor], seeds: dict[str, Tensor], inputs: Tensor, logits: Tensor
    ) -> tuple[Tensor, ...]:
        """The same derivatives for one client, from first ones at two nearby models."""
        step = _NUDGE / _total([s.square().sum() for s in seeds.values()]).sqrt()
        own = {name: tensors[name] for name in self.layout.spans}  # without the tiles
        ahead, behind = (
            self._total_loss(
                own | {k: own[k] + sign * step * s for k, s in seeds.items()},
                inputs,
                logits,
            )
            for sign in (1, -1)
        )
        return torch.autograd.grad(
            (ahead - behind) / (2 * step), (inputs, logits), materialize_grads=True
        )

    def _total_loss(self, tensors: dict[str, Tensor], inputs: Tensor, logits: Tensor) -> Tensor:
        """Summed over the clients, and in proportion to the share of the samples."""
        share = inputs.shape[1] / len(self.start)
        if self.batched:
            return share * vmap(self.loss)(tensors, inputs, logits).sum()
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        with nullcontext() if self.twice_differentiable else _without_cudnn():
            return share * self.loss({k: v[0] for k, v in tensors.items()}, inputs[0], logits[0])

    def loss(self, tensors: dict[str, Tensor], inputs: Tensor, logits: Tensor) -> Tensor:
        if self._bypass:
            self._bypass.fitted = inputs
            inputs = self._bypass.tokens[: len(inputs)]
        outputs = functional_call(self.network, self.layout.cast(tensors), inputs)
        return self.executor.task.soft_loss(outputs, logits)


@contextmanager
def _without_cudnn() -> Iterator[None]:
    enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = enabled


def _squares(rows: Tensor) -> Tensor:
    return rows.reshape(len(rows), -1).norm(dim=1).square()


def _dots(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).reshape(len(first), -1).sum(1)


def _total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


def by_row(factors: Tensor, like: Tensor) -> Tensor:
    return factors.view(-1, *[1] * (like.dim() - 1))
