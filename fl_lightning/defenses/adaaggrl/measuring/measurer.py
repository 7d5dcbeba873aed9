"""All cues of a round, by name."""

import math

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.nn.functional import pad

from fl_lightning.core import geometry
from fl_lightning.core.layout import apply_update
from fl_lightning.core.seeding import generator
from fl_lightning.core.state import Stateful
from fl_lightning.data import Samples
from fl_lightning.defenses.adaaggrl.cues import INVERSION_CUES
from fl_lightning.defenses.adaaggrl.measuring import effects
from fl_lightning.defenses.adaaggrl.measuring.directions import Directions
from fl_lightning.defenses.adaaggrl.measuring.foreign import ForeignParts, foreign_cues
from fl_lightning.defenses.adaaggrl.measuring.statistics import (
    TINY,
    Cues,
    above_median,
    log_norms,
    with_peers,
)
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.defenses.server import Round, Server
from fl_lightning.execution.chunks import in_slices

# Each cue, in groups, with what it means if a group gets a client excluded.
GROUPS = {
    "harms the model on the server's data": (
        "loss worst_loss descent fit aim separation skill_gain confusion server"
    ),
    "changes the model's answers unlike honest training": (
        "effect shift focus reinforcement upheaval visibility noise_effect "
        "peers_residual peers_shift"
    ),
    "points against the course of training": "peers progress momentum growth steadiness restoring",
    "has an implausible length or shape": (
        "length length_change density peak first_layer last_layer imbalance"
    ),
    "is too like another client's": "twin foreign_twin own_twin lasting_twin",
    "was trained on inputs unlike everybody's": (
        "foreign foreign_first foreign_most foreign_last concentration concentration_first "
        "foreign_peers foreign_steadiness"
    ),
    "inverts to unsteady or unusual samples": " ".join(INVERSION_CUES),
}
CUES = tuple(name for names in GROUPS.values() for name in names.split())
# What is known of the client and the federation, and is no sign of an attack by itself.
FACTS = ("size", "cohort", "holdout", "outputs", "skill", "age")

_WITH_UNITS = ("visibility", "noise_effect", "density", "peak")
_LARGEST = 1e6  # an output, or a length, beyond which nothing more is to be learnt


class Measurer(Stateful):
    stateful = ("directions",)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.directions = Directions(settings.recent, settings.memory)

    def __call__(self, server: Server, updates: Tensor, round: Round) -> TensorDict:
        """The facts, and the cues but the paper's four. What cannot be measured is NaN."""
        trial = _Trial(server, round, self.settings)
        each = max(trial.before.numel(), updates.shape[1])
        own = in_slices(lambda some: trial(updates[some]), updates, each)
        own = {name: values.cpu() for name, values in own.items()}
        size = above_median(torch.tensor(round.sizes).log())
        theta = trial.sketch(round.model[: updates.shape[1]])
        own |= self.directions.cues(own["sketch"], own["foreign_sketch"], theta, round.clients)
        own |= foreign_cues(own["foreign_figures"])
        layers = above_median(own["layers"])
        own |= {name: above_median(own[name]) for name in _WITH_UNITS}
        own |= {
            "length": above_median(own["length"] - size / 2),
            "peers_residual": with_peers(own["residual_sketch"]),
            "peers_shift": with_peers(own["shift_sketch"]),
            "first_layer": layers[:, 0],
            "last_layer": layers[:, -1],
            "imbalance": layers.std(1, correction=0),
        }
        facts: dict[str, Tensor | float] = {
            "size": size,
            "cohort": math.log(len(updates)),
            "holdout": math.log1p(len(trial.samples)),
            "outputs": math.log(server.executor.outputs),
            "skill": trial.skill,
            "age": math.log1p(min(round.index, self.settings.youth)),
        }
        named = {name: own.get(name, torch.nan) for name in CUES} | facts
        blank = torch.zeros(len(updates))
        return TensorDict({name: blank + value for name, value in named.items()}, len(updates))


class _Trial:
    """Measures what needs no other client, on samples that are drawn anew each round."""

    def __init__(self, server: Server, round: Round, settings: Settings) -> None:
        self.settings = settings
        self.executor = executor = server.executor
        self.theta = round.model
        draw = generator(round.seed, "trial")
        holdout = server.holdout
        self.samples = holdout[torch.randperm(len(holdout), generator=draw)[: settings.samples]]
        noise = server.noise(settings.noises * (1 if len(holdout) else 4), round.seed, "noise")
        inputs = torch.cat([self.samples.batch()[0].to(noise.inputs), noise.inputs])
        self.inputs = Samples(inputs, inputs.new_zeros(len(inputs)))
        self.usual = slice(len(self.samples) or None)
        self.before = self._outputs(self.theta)
        self.foreign = ForeignParts(executor, self.theta, inputs[self.usual], draw, settings)
        self.skill = 0.0
        if len(holdout):
            self.skill = effects.skill(self.before[None, self.usual], self.samples.labels).item()
            self.descent = -executor.gradient(self.theta, self.samples).nan_to_num(0, 0, 0)

    def sketch(self, rows: Tensor) -> Tensor:
        narrow = geometry.sketch(rows, self.settings.sketch)
        return pad(narrow, (0, self.settings.sketch - narrow.shape[-1])).cpu()

    def _outputs(self, model: Tensor) -> Tensor:
        outputs = self.executor.predict(model, self.inputs)
        return outputs.nan_to_num(0).clamp(-_LARGEST, _LARGEST)

    def __call__(self, updates: Tensor) -> Cues:
        after = torch.stack([self._outputs(apply_update(self.theta, u)) for u in updates])
        on_usual = self.before[self.usual], after[:, self.usual]
        cues = effects.unlabelled(*on_usual)
        shift, residual = effects.split(*on_usual)
        directions = geometry.unit(updates)
        lengths = geometry.norms(updates).clamp(TINY, _LARGEST).float()
        if len(self.samples):
            cues |= effects.labelled(*on_usual, self.samples.labels)
            cues["server"] = directions @ geometry.unit(self.descent)
        figures, foreign = self.foreign(directions)
        tensors = self.executor.layout.views(directions).values()
        matrices = [tensor for tensor in tensors if tensor.dim() > 2] or [directions]
        return cues | {
            "length": lengths.log(),
            "visibility": cues["effect"] - lengths.log(),
            "noise_effect": log_norms((after - self.before)[:, -self.settings.noises :])
            - cues["effect"],
            "density": (torch.linalg.vector_norm(directions, 1, 1) + TINY).log(),
            "peak": (torch.linalg.vector_norm(directions, math.inf, 1) + TINY).log(),
            "layers": torch.stack([log_norms(matrix) for matrix in matrices], 1),
            "sketch": self.sketch(directions) * lengths.cpu()[:, None],
            "residual_sketch": geometry.sketch(residual.flatten(1), self.settings.sketch),
            "shift_sketch": geometry.sketch(shift.flatten(1), self.settings.sketch),
            "foreign_sketch": foreign,
            "foreign_figures": figures,
        }
