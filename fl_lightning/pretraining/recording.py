"""Cues of honest and of poisoned updates, from runs of the generated federations."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from fl_lightning.core import geometry, storage
from fl_lightning.core.errors import UserError
from fl_lightning.core.seeding import generator
from fl_lightning.data.samples import DataSplits
from fl_lightning.defenses import Aggregate, Round
from fl_lightning.defenses.adaaggrl.measured import MeasuringDefense
from fl_lightning.defenses.adaaggrl.settings import Settings
from fl_lightning.pretraining.scenarios import KINDS, Scenario, scenario

_LEAKS = (0.0, 0.0, 0.15)  # in turn, the share of poisoned updates that a recording lets in
_MUTED = (0.0, 0.35)  # in turn, the share of honest clients that it never listens to
_WHISPER = 0.03  # what is left of their weight
_LONGER = 1.5  # times as many rounds, where the network is an MLP and they are cheap
_LONGEST = 2  # times the longest honest update, that one of them may be


class Recorder(MeasuringDefense):
    """It is told who attacks, and errs on purpose, so that the scorer also sees poisoned models.

    A client who gets no weight sends much the same update again and again. If only attackers were
    left out, the scorer would take that for a sign of attack, and confirm its own mistakes.
    """

    clairvoyant = True

    def __init__(self, leak: float, muted: float) -> None:
        super().__init__(16, 3, None, (), Settings())
        self.leak = leak
        self.muted = muted
        self.rounds: list[TensorDict] = []

    def aggregate(self, updates: Tensor, round: Round) -> Aggregate:
        cues, _ = self.measure(updates, round)
        cues["malicious"] = malicious = torch.tensor(round.malicious)
        cues["client"] = torch.tensor(round.clients)
        cues["round"] = torch.full_like(cues["client"], round.index)
        self.rounds.append(cues)
        leaked = torch.rand(len(updates), generator=generator(round.seed, "leak")) < self.leak
        lengths = geometry.norms(updates)
        factors = geometry.clip_factors(lengths, _LONGEST * (lengths * ~malicious).max())
        heard = torch.tensor([self._heard(client) for client in round.clients])
        weights = torch.tensor(round.sizes) * heard.where(~malicious, leaked)
        return Aggregate.mean(updates, weights, factors)

    def _heard(self, client: int) -> float:
        draw = generator(self.server.seed, "muted", client)
        return _WHISPER if torch.rand((), generator=draw) < self.muted else 1.0


def _run(drawn: Scenario, rounds: int) -> None:
    theta = drawn.theta
    for index in range(round(rounds * _LONGER) if drawn.kind in ("table", "flat") else rounds):
        theta = drawn.federation.next_model(theta, index)


def recording(number: int, source: DataSplits, folder: Path, rounds: int) -> dict[str, Any]:
    """A scenario's `visits` in order. The folder keeps them."""
    file = folder / f"{number}-{rounds}.pt"
    if not file.exists():
        recorder = Recorder(
            _LEAKS[number % len(_LEAKS)], _MUTED[number // len(KINDS) % len(_MUTED)]
        )
        with suppress(UserError):  # an attack that cannot work in this federation
            _run(scenario(number, source, recorder), rounds)
        visits = TensorDict.cat(recorder.rounds).to_dict() if recorder.rounds else {}
        storage.save({"visits": visits}, file)
    return storage.load(file, "recording", "visits")
