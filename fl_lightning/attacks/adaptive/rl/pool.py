"""Phase 1: learning the clients' distribution from the global models."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from fl_lightning.core.seeding import derive, generator, seeded
from fl_lightning.core.state import Stateful
from fl_lightning.data import Samples
from fl_lightning.execution import Executor
from fl_lightning.inversion.inverter import Inverter


class Denoiser(nn.Sequential):
    """A small autoencoder, for pictures with values from 0 to 1."""

    def __init__(self, channels: int, size: tuple[int, ...]) -> None:
        def stage(inputs: int, last: nn.Module) -> list[nn.Module]:
            return [nn.Conv2d(inputs, 32, 3, padding=1), nn.ReLU(), last]

        super().__init__(
            *stage(channels, nn.MaxPool2d(2)),
            *stage(32, nn.MaxPool2d(2)),
            *stage(32, nn.Upsample(scale_factor=2)),
            *stage(32, nn.Upsample(size)),
            nn.Conv2d(32, channels, 3, padding=1),
        )

    @torch.enable_grad()
    def fit(self, pictures: Tensor, steps: int) -> None:
        optimizer = torch.optim.Adam(self.parameters(), 3e-3)
        for _ in range(steps):
            clean = pictures[torch.randint(len(pictures), (32,))]
            logits = self((clean + 0.3 * torch.randn_like(clean)).clamp(0, 1))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, clean).backward()
            optimizer.step()


class Pool(Stateful):
    """The attackers' real samples, and 32 more for each change of the global model they invert."""

    stateful = ("inputs", "labels", "last")

    def __init__(self, real: Samples, executor: Executor, steps: int, seed: int) -> None:
        self.real = real
        self.executor = executor
        self.steps = steps
        self.seed = seed
        self.inputs = real.inputs[:0].clone()
        self.labels = real.labels[:0].clone()
        self.last: Tensor | None = None

    @property
    def samples(self) -> Samples:
        inputs = torch.cat([self.real.inputs, self.inputs.to(self.executor.device)])
        labels = torch.cat([self.real.labels, self.labels.to(self.executor.device)])
        return replace(self.real, inputs=inputs, labels=labels)

    @cached_property
    def _inverter(self) -> Inverter:
        return Inverter(self.executor, self.real.pixels, 32, self.steps, tv=0.02)

    @cached_property
    def _denoiser(self) -> Denoiser:
        _, channels, *size = self.real.inputs.shape
        with seeded(self.seed, "denoiser"):
            denoiser = Denoiser(channels, tuple(size)).to(self.executor.device)
            denoiser.fit(self.real.inputs / 255, self.steps)
        return denoiser

    @torch.no_grad()
    def learn(self, theta: Tensor, index: int) -> None:
        """Invert the step from the last model to this one. Only pictures are learnt."""
        last = self.last
        self.last = theta.clone()
        pixels = self.real.pixels
        if last is None or pixels is None or not self.steps:
            return
        gradient = (last.to(theta) - theta)[: self.executor.layout.trainable]
        found = self._inverter(theta[None], gradient[None], [derive(self.seed, "pool", index)])
        pictures = self._denoiser(pixels.restore(found.inputs[0])).sigmoid()
        self.inputs = torch.cat([self.inputs.to(theta.device), (255 * pictures).round().byte()])
        self.labels = torch.cat([self.labels.to(theta.device), found.logits[0].argmax(1)])

    def shard_like(self, labels: Tensor, seed: int) -> Tensor:
        """Indices of pool samples with these labels, or with any where the pool lacks one."""
        ordered, place = self.samples.labels.cpu().sort(stable=True)
        first, end = (torch.searchsorted(ordered, labels.cpu(), right=r) for r in (False, True))
        first, count = first * (end > first), torch.where(end > first, end - first, len(place))
        return place[first + torch.randint(2**31, labels.shape, generator=generator(seed)) % count]
