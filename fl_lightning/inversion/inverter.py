"""Gradient inversion: Geiping et al., NeurIPS 2020."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn.functional import cosine_similarity

from fl_lightning.core import geometry
from fl_lightning.core.layout import Tensors
from fl_lightning.core.seeding import generator
from fl_lightning.data.samples import Pixels
from fl_lightning.execution import Executor
from fl_lightning.execution.chunks import capacity, chunks, measuring_memory
from fl_lightning.execution.lowering import tiles
from fl_lightning.execution.precision import full_precision
from fl_lightning.inversion.embeddings import EmbeddingBypass

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # Adam's usual
_NUDGE = 1e-2  # the distance between models, where a second derivative is a finite difference
_GROUP_BYTES = {"cpu": 2**25, "cuda": 2**30}  # for one client's samples in the network at once
_GROUP_COPIES = 4  # of the weights; a smaller group than that would save little
_REVERSED = -0.8  # a cosine


@dataclass(frozen=True)
class Reconstruction:
    """Inputs `[n, samples, ...]`, label logits `[n, samples, classes]` and last cosines `[n]`."""

    inputs: Tensor
    logits: Tensor
    similarity: Tensor


class _Problem(NamedTuple):
    """What stays the same through a fit: the models, and the gradients to match."""

    tensors: Tensors
    targets: Tensors
    target_squares: Tensors


def total_variation(images: Tensor) -> Tensor:
    """Mean absolute horizontal plus vertical difference, for each of `[n, ...]`."""
    return sum(images.diff(dim=axis).abs().flatten(1).mean(1) for axis in (-1, -2))  # type: ignore[return-value]


class Inverter:
    """Fits samples and soft labels whose gradient points the way of a given one.

    Adam minimises 1 − cosine + tv · total variation. It is given the sign of the inputs' gradient,
    and its rate falls tenfold after 3/8, 5/8 and 7/8 of the steps. Images start from zero and
    stay in the pixel range. For text the embedding table is bypassed and embeddings are fitted.
    Parameters that the logits do not depend on are left out of the match.

    A linear layer's weights get the same gradient from a sample and an error as from their
    negatives, so the fit has a local minimum there. Only the biases tell the two apart. After a
    quarter of the steps, a fit whose biases point the wrong way is negated.
    """

    def __init__(
        self,
        executor: Executor,
        pixels: Pixels | None,
        samples: int = 16,
        steps: int = 30,
        lr: float = 0.05,
        tv: float = 1e-4,
    ) -> None:
        self.executor = executor
        self.layout = executor.layout
        self.steps = steps
        self.lr = lr
        self.pixels = pixels
        self.range = pixels and (pixels.black, pixels.white)
        self.tv = tv if pixels else 0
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
        self._run = executor.graphed("inversion", self._fit)

    def __call__(self, models: Tensor, gradients: Tensor, seeds: Sequence[int]) -> Reconstruction:
        """Invert each of `gradients` `[n, trainable]` at its model, of `models` `[n, size]`."""
        ranks = self.executor.ranks
        directions = geometry.unit(gradients)
        results = [torch.zeros_like(part) for part in self._starts(seeds)]
        for chunk in map(list, chunks(ranks.local_indices([1] * len(seeds)), self._capacity)):
            parts = self._starts([seeds[i] for i in chunk])
            with self.executor.computing():
                self._run(models[chunk], directions[chunk], *parts)
            for result, part in zip(results, parts, strict=True):
                result[chunk] = part
        return Reconstruction(*map(ranks.all_reduce, results))

    @torch.enable_grad()
    def explained(self, models: Tensor, gradients: Tensor, seeds: Sequence[int]) -> Tensor:
        """The gradients `[n, trainable]` that the reconstructions give."""
        found = self(models, gradients, seeds)
        size = self.layout.trainable
        weights = models[:, :size].detach().requires_grad_()
        losses = []
        for i, model in enumerate(models):
            views = self.layout.views(model) | self.layout.views(weights[i])
            tensors = {name: views[name] for name in views}
            losses.append(self._loss(tensors, found.inputs[i], found.logits[i]))
        return torch.autograd.grad(losses, weights)[0]

    def _starts(self, seeds: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        shape = len(self.start), self.executor.outputs
        logits = torch.stack([torch.randn(shape, generator=generator(s, "labels")) for s in seeds])
        inputs = self.start.expand(len(seeds), *self.start.shape).clone()
        return inputs, logits.to(inputs), inputs.new_zeros(len(seeds))

    @cached_property
    def _capacity(self) -> int:
        """Clients at once. It tries the fastest way first, and settles on the first that works."""
        models = self.layout.flatten(self.executor.network)[None]
        if self.batched:
            try:
                if (most := 2 * self.group // len(self.start)) < 2:  # two groups of samples at once
                    self._try(models)
                    return 1
                with measuring_memory() as used:
                    self._try(models.repeat(2, 1))
                return min(most, capacity(used() // 2, models.device))
            except (RuntimeError, TypeError, AssertionError) as reason:
                self.executor.fell_back("inversion one by one", str(reason))
                self.batched = False
        try:
            self._try(models)
        except RuntimeError as reason:
            self.executor.fell_back("inversion by finite differences", str(reason))
            self.twice_differentiable = False
        return 1

    def _try(self, models: Tensor) -> None:
        inputs, logits, _ = self._starts([0] * len(models))
        self._derivatives(self._problem(models, models[:, : self.layout.trainable]), inputs, logits)

    @torch.enable_grad()
    def _problem(self, models: Tensor, directions: Tensor) -> _Problem:
        targets = {name: view.contiguous() for name, view in self.layout.views(directions).items()}
        tensors = {
            name: view.detach().contiguous().requires_grad_(name in targets)
            for name, view in self.layout.views(models).items()
        }
        tensors |= tiles(self.network, self.layout.cast(tensors))
        return _Problem(tensors, targets, {name: _squares(t) for name, t in targets.items()})

    def _fit(
        self, models: Tensor, directions: Tensor, inputs: Tensor, logits: Tensor, cosines: Tensor
    ) -> None:
        """Improve `inputs` and `logits` in place. Adam is written out for CUDA graphs."""
        moments = [(torch.zeros_like(part), torch.zeros_like(part)) for part in (inputs, logits)]
        problem = self._problem(models, directions)
        for step in range(1, self.steps + 1):
            cosine, by_inputs, by_logits, bias_cosine = self._derivatives(problem, inputs, logits)
            lr = self.lr * 0.1 ** sum(8 * (step - 1) >= self.steps * mark for mark in (3, 5, 7))
            derivatives = by_inputs.sign_(), by_logits
            for part, slope, (mean, square) in zip(
                (inputs, logits), derivatives, moments, strict=True
            ):
                mean.lerp_(slope, 1 - _BETAS[0])
                square.lerp_(slope.square(), 1 - _BETAS[1])
                scale = (square / (1 - _BETAS[1] ** step)).sqrt_().add_(_EPSILON)
                part.addcdiv_(mean, scale, value=-lr / (1 - _BETAS[0] ** step))
            if step == self.steps // 4:
                signs = torch.where(bias_cosine < _REVERSED, -1, 1)
                for part in (inputs, logits, *(mean for mean, _ in moments)):
                    part.mul_(_by_row(signs, part))
            if self.range:
                inputs.clamp_(*self.range)
        cosines.copy_(cosine)

    @torch.enable_grad()
    def _derivatives(
        self, problem: _Problem, inputs: Tensor, logits: Tensor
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
                name: torch.addcmul(targets[name], g, _by_row(-slope, g))
                for name, g in gradients.items()
            }

        def derivatives(group: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            if not self.twice_differentiable:
                return self._differences(tensors, seeds, *group)
            own = gradients if kept else self._gradients(problem, *group, differentiable=True)
            return torch.autograd.grad(
                list(own.values()), group, list(seeds.values()), materialize_grads=True
            )

        whole = (torch.cat(parts, 1) for parts in zip(*map(derivatives, groups), strict=True))
        by_inputs, by_logits = (part * _by_row(-scale, part) for part in whole)
        if self.tv:
            inputs = inputs.detach().requires_grad_()
            by_inputs += self.tv * torch.autograd.grad(total_variation(inputs).sum(), inputs)[0]
        # A model that overflows gives no direction and no similarity.
        cosine, by_inputs, by_logits = (
            part.nan_to_num(0, 0, 0) for part in (along * scale, by_inputs, by_logits)
        )
        return cosine, by_inputs, by_logits, bias_cosine

    def _gradients(
        self, problem: _Problem, inputs: Tensor, logits: Tensor, differentiable: bool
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
            return share * vmap(self._loss)(tensors, inputs, logits).sum()
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        with nullcontext() if self.twice_differentiable else _without_cudnn():
            return share * self._loss({k: v[0] for k, v in tensors.items()}, inputs[0], logits[0])

    def _loss(self, tensors: dict[str, Tensor], inputs: Tensor, logits: Tensor) -> Tensor:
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


def _by_row(factors: Tensor, like: Tensor) -> Tensor:
    return factors.view(-1, *[1] * (like.dim() - 1))
