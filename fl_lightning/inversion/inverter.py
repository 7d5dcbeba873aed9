"""Gradient inversion: Geiping et al., NeurIPS 2020."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fl_lightning.core import geometry
from fl_lightning.core.seeding import generator
from fl_lightning.data.samples import Pixels
from fl_lightning.execution import Executor
from fl_lightning.execution.chunks import capacity, chunks, measuring_memory
from fl_lightning.inversion.matching import GradientMatch, by_row

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # Adam's usual
_REVERSED = -0.8  # a cosine


@dataclass(frozen=True)
class Reconstruction:
    """Inputs `[n, samples, ...]`, label logits `[n, samples, classes]` and last cosines `[n]`."""

    inputs: Tensor
    logits: Tensor
    similarity: Tensor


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
        self.match = GradientMatch(executor, samples, tv if pixels else 0)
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
            losses.append(self.match.loss(tensors, found.inputs[i], found.logits[i]))
        return torch.autograd.grad(losses, weights)[0]

    def _starts(self, seeds: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        shape = len(self.match.start), self.executor.outputs
        logits = torch.stack([torch.randn(shape, generator=generator(s, "labels")) for s in seeds])
        inputs = self.match.start.expand(len(seeds), *self.match.start.shape).clone()
        return inputs, logits.to(inputs), inputs.new_zeros(len(seeds))

    @cached_property
    def _capacity(self) -> int:
        """Clients at once. It tries the fastest way first, and settles on the first that works."""
        models = self.layout.flatten(self.executor.network)[None]
        if self.match.batched:
            try:
                in_two_groups = 2 * self.match.group // len(self.match.start)
                most = min(in_two_groups, capacity(models.nbytes, models.device))
                if most < 2:
                    self._try(models)
                    return 1
                with measuring_memory() as used:
                    self._try(models.repeat(2, 1))
                return min(most, capacity(used() // 2, models.device))
            except (RuntimeError, TypeError, AssertionError) as reason:
                self.executor.fell_back("inversion one by one", str(reason))
                self.match.batched = False
        try:
            self._try(models)
        except RuntimeError as reason:
            self.executor.fell_back("inversion by finite differences", str(reason))
            self.match.twice_differentiable = False
        return 1

    def _try(self, models: Tensor) -> None:
        inputs, logits, _ = self._starts([0] * len(models))
        self.match.derivatives(
            self.match.problem(models, models[:, : self.layout.trainable]), inputs, logits
        )

    def _fit(
        self, models: Tensor, directions: Tensor, inputs: Tensor, logits: Tensor, cosines: Tensor
    ) -> None:
        """Improve `inputs` and `logits` in place. Adam is written out for CUDA graphs."""
        moments = [(torch.zeros_like(part), torch.zeros_like(part)) for part in (inputs, logits)]
        problem = self.match.problem(models, directions)
        for step in range(1, self.steps + 1):
            cosine, by_inputs, by_logits, bias_cosine = self.match.derivatives(
                problem, inputs, logits
            )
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
                    part.mul_(by_row(signs, part))
            if self.range:
                inputs.clamp_(*self.range)
        cosines.copy_(cosine)
