"""The attacks that the default is fitted against.

Left out, so that they can test it: DBA, Mirage, Neurotoxin, 3DFed, ROP, Sparse, MinSum, LineSearch,
Probe and Camouflage.
"""

from numpy.random import Generator

from fl_lightning import attacks
from fl_lightning.attacks import Attack, backdoor
from fl_lightning.pretraining.datasets import log_uniform, pick


def any_backdoor(rng: Generator, kind: str, classes: int) -> Attack:
    triggers: list[backdoor.Trigger] = [
        backdoor.Patch(),
        backdoor.Patch(),
        backdoor.A3FL(10, 0.03, weight=0),
    ]
    triggers += [backdoor.Blend(rng.uniform(0.1, 0.3)), backdoor.IBA(steps=5), backdoor.EdgeCase()]
    every = pick(rng, 2, 100)
    plain = backdoor.Plain()
    trainings = [plain, plain, backdoor.PGD(every=every), backdoor.PGD(every=every)]
    trainings += [backdoor.Cerberus(every=every), pick(rng, plain, backdoor.CriticalLayers())]
    return attacks.Backdoor(
        target=int(rng.integers(classes)),
        share=log_uniform(rng, 0.08, 0.6),
        patch=int(rng.integers(2, 7)),
        scale=pick(rng, 1, 1, 1, 1, 3),
        trigger=backdoor.Words() if kind == "text" else pick(rng, *triggers),
        training=pick(rng, *trainings),
        epochs=pick(rng, 1, 1, 2, 3),
    )


def any_attack(rng: Generator, kind: str, classes: int) -> Attack | None:
    if rng.random() < 0.15:
        return None
    if classes and rng.random() < {"table": 0.15, "convolved": 0.6}.get(kind, 0.35):
        source, target = rng.permutation(classes)[:2].tolist()
        flip = attacks.TargetedFlip(source, target, pick(rng, 1, 3))
        return flip if rng.random() < 0.12 else any_backdoor(rng, kind, classes)
    strong = [attacks.SignFlip(), attacks.IPM(log_uniform(rng, 0.3, 8))]
    strong += [attacks.LabelFlip()] * bool(classes)
    others = (
        attacks.ALIE(log_uniform(rng, 0.7, 3), pick(rng, -1, 1)),
        attacks.ALIE(1.5, pick(rng, -1, 1)),
        attacks.MinMax(pick(rng, "unit", "sign", "deviation", "negative_deviation")),
        attacks.LMP(),
        attacks.EB(),
        attacks.PoisonedFL(log_uniform(rng, 0.7, 8)),
        attacks.Gaussian(log_uniform(rng, 0.003, 1)),
        attacks.MPAF(log_uniform(rng, 0.03, 1e4)),
    )
    return pick(rng, *(strong if rng.random() < 0.6 else others))
