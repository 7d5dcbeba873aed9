"""The federations and attacks that the policy is trained on, and those that it is checked on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from fl_lightning import attacks
from fl_lightning.attacks import Attack, Knowledge
from fl_lightning.core.seeding import derive
from fl_lightning.data import IID, Dirichlet, Partition, Skew
from fl_lightning.pretraining.recording import Scenario


class _Faint(Attack):
    """Goes only part of the way from an honest update to IPM's, so it lies near the threshold."""

    needs_own_updates = True

    def __init__(self, share: float) -> None:
        self.share = share

    def craft(self, known: Knowledge) -> Tensor:
        return known.own.lerp(attacks.IPM().craft(known), self.share)


COHORT = 14
TRAINING: dict[str, Callable[[], Attack]] = {
    "IPM": attacks.IPM,
    "weak IPM": partial(attacks.IPM, 1.0),
    "faint IPM": partial(_Faint, 0.2),
    "fainter IPM": partial(_Faint, 0.15),
    "LMP": attacks.LMP,
    "EB": attacks.EB,
    "ALIE": attacks.ALIE,
    "MinMax": attacks.MinMax,
    "SignFlip": attacks.SignFlip,
    "LabelFlip": attacks.LabelFlip,
}
UNSEEN: dict[str, Callable[[], Attack]] = {
    "MinSum": attacks.MinSum,
    "MinMax by deviation": partial(attacks.MinMax, "deviation"),
    "LMP on updates": partial(attacks.LMP, form="updates"),
    "LMPPartial": attacks.LMPPartial,
    "LMPKrum": attacks.LMPKrum,
    "Gaussian": partial(attacks.Gaussian, 0.005),
    "MPAF": attacks.MPAF,
    "Backdoor": partial(attacks.Backdoor, scale=1),
}


@dataclass(frozen=True)
class Curriculum:
    """One model's training, and the attacks that are recorded along it."""

    partition: Partition
    seed: int
    attacks: dict[str, Callable[[], Attack]]

    def scenarios(self) -> dict[str, Scenario]:
        """No attack at three cohort sizes, and each attack in two settings drawn from the seed."""
        clean = {f"none/{n}": Scenario(None, 0, {"clients_per_round": n}) for n in (5, 10, COHORT)}
        return clean | {
            f"{name}/{turn}": self._vary(make(), f"{name}/{turn}")
            for name, make in self.attacks.items()
            for turn in (0, 1)
        }

    def _vary(self, attack: Attack, key: str) -> Scenario:
        def pick(purpose: str, *options: float) -> float:
            return options[derive(self.seed, key, purpose) % len(options)]

        cohorts = {
            "clients_per_round": pick("cohort", 5, 10, 10, COHORT),
            "malicious_fraction": pick("share", 0.1, 0.2, 0.2, 0.2, 0.4, 0.4, 0.6, 0.9),
            "attack_start": pick("start", 0, 0, 0, 30),
            "attack_probability": pick("strike", 1, 1, 1, 0.3),
        }
        return Scenario(attack, pick("noise", 0, 0, 0.7), cohorts)


CURRICULA = {
    "iid": Curriculum(IID(), 101, TRAINING),
    "skew-0.5": Curriculum(Skew(0.5), 102, TRAINING),
    "skew-0.9": Curriculum(Skew(0.9), 103, TRAINING),
    "dirichlet": Curriculum(Dirichlet(0.5), 104, TRAINING),
    "unseen-0.5": Curriculum(Skew(0.5), 105, UNSEEN),
    "unseen-0.9": Curriculum(Skew(0.9), 106, UNSEEN),
}
