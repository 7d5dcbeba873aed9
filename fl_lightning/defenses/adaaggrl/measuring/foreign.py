"""Inversion in closed form: how much of an update comes from inputs unlike the server's.

A layer's update is a sum of outer products with that layer's inputs, so its rows span what the
client trained on. With C the inputs' second moment on the server's samples, the *foreign part* of
an update ΔW is ΔW · λ(C + λI)⁻¹: what is left when the usual inputs' directions are taken out.
An embedding's inputs are one-hot, so its C is diagonal: how often each word occurs.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fl_lightning.core import geometry
from fl_lightning.defenses.adaaggrl.measuring.statistics import TINY, Cues, above_median, log_norms
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.execution import Executor

_Layer = nn.Linear | nn.Conv1d | nn.Conv2d
_Inverse = Callable[[Tensor], tuple[Tensor, Tensor]]


def _rows(layer: _Layer, inputs: Tensor, count: int, draw: torch.Generator) -> Tensor:
    """Some of the vectors that the layer's weights are multiplied with."""
    if isinstance(layer, nn.Linear):
        rows = inputs.reshape(-1, layer.in_features)
        return rows[torch.randperm(len(rows), generator=draw)[:count].to(rows.device)]
    if not isinstance(layer.padding, str):
        inputs = pad(inputs, [side for side in layer.padding[::-1] for _ in range(2)])
    for axis, (kernel, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), 2):
        inputs = inputs.unfold(axis, kernel, stride)
    axes = len(layer.kernel_size) + 1
    patches = inputs.movedim(1, axes)
    places = torch.randperm(patches.shape[:axes].numel(), generator=draw)[:count]
    index = torch.unravel_index(places, patches.shape[:axes])
    return patches[tuple(part.to(inputs.device) for part in index)].flatten(1)


class ForeignParts:
    """Made anew each round, from the global model and the server's samples."""

    def __init__(
        self,
        executor: Executor,
        theta: Tensor,
        inputs: Tensor,
        draw: torch.Generator,
        settings: Settings,
    ) -> None:
        self.settings = settings
        self.layout = executor.layout
        named = [
            (f"{name}.weight".lstrip("."), layer)
            for name, layer in executor.network.named_modules()
            if isinstance(layer, _Layer | nn.Embedding)
            and getattr(layer, "groups", 1) == 1
            and max(getattr(layer, "dilation", [1])) == 1
            and getattr(layer, "padding", 0) != "same"
        ]
        named = [pair for pair in named if pair[0] in self.layout.spans]
        places = torch.linspace(0, len(named) - 1, min(len(named), settings.layers)).round().long()
        chosen = {named[place][1]: named[place][0] for place in places}
        self.inverses: dict[str, _Inverse] = {}

        def note(layer: _Layer | nn.Embedding, given: tuple[Tensor, ...]) -> None:
            if not given:
                return
            if isinstance(layer, nn.Embedding):
                counts = given[0].flatten().bincount(minlength=layer.num_embeddings)
                self.inverses[chosen[layer]] = partial(_of_rare_words, counts, settings.ridge)
            else:
                basis = _basis(_rows(layer, given[0].float(), settings.rows, draw), settings.ridge)
                self.inverses[chosen[layer]] = partial(_outside, basis, settings.rows)

        hooks = [layer.register_forward_pre_hook(note) for layer in chosen]
        try:
            with torch.no_grad():
                tensors = self.layout.cast(self.layout.views(theta))
                torch.func.functional_call(executor.network, tensors, inputs)
        finally:
            for hook in hooks:
                hook.remove()

    def __call__(self, directions: Tensor) -> tuple[Tensor, Tensor]:
        """For updates of length 1: `[n, layers, 2]`, the logarithms of each foreign part's share
        and of how few inputs make it up; and a sketch of those parts' directions."""
        width = self.settings.sketch
        tensors = self.layout.views(directions)
        figures = [directions.new_zeros(len(directions), 2)] * (not self.inverses)
        sketches = directions.new_zeros(len(directions), width)
        for name, inverse in self.inverses.items():
            change = tensors[name].flatten(2)
            foreign, concentration = inverse(change)
            share = ((foreign * change).sum((1, 2)).clamp_min(0) + TINY).log() / 2
            figures.append(torch.stack([share - log_norms(change), concentration], 1))
            sketch = geometry.sketch(normalize(foreign.flatten(1), eps=TINY), width)
            sketches += pad(sketch, (0, width - sketch.shape[1])).roll(len(figures), 1)
        return torch.stack(figures, 1), sketches


def _outside(basis: Tensor, rows: int, change: Tensor) -> tuple[Tensor, Tensor]:
    """The foreign parts of a layer's updates, and the logarithm of how few inputs make each up."""
    foreign = change - change @ basis.T @ basis
    few = normalize(foreign.flatten(1), eps=TINY).view_as(foreign)[:, :rows]
    return foreign, log_norms(few @ few.mT)


def _of_rare_words(counts: Tensor, share: float, change: Tensor) -> tuple[Tensor, Tensor]:
    """The same for an embedding, whose words occur `counts` times in the server's samples."""
    ridge = share * counts.sum() / counts.count_nonzero()
    foreign = change * (ridge / (counts + ridge))[:, None]
    by_word = normalize(foreign.norm(dim=2), eps=TINY)
    return foreign, log_norms(by_word.square())


def _basis(rows: Tensor, share: float) -> Tensor:
    """B, such that I − BᵀB = λ(C + λI)⁻¹."""
    rows = rows.nan_to_num(0, 0, 0)
    rows = rows / (rows.abs().max() + TINY)
    ridge = share * rows.square().sum() / min(rows.shape) + TINY
    if len(rows) > rows.shape[1]:
        rows = torch.linalg.qr(rows, mode="r").R
    products = rows @ rows.T + ridge * torch.eye(len(rows), device=rows.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(products).L, rows, upper=False)


def foreign_cues(figures: Tensor) -> Cues:
    """From all clients' figures, each beside the cohort's median."""
    share, concentration = above_median(figures).unbind(2)
    return {
        "foreign": share.mean(1),
        "foreign_first": share[:, 0],
        "foreign_most": share.amax(1),
        "foreign_last": share[:, -1],
        "concentration": concentration.mean(1),
        "concentration_first": concentration[:, 0],
    }
