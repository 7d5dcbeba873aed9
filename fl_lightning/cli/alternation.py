"""`alternate`: the paper's turns of attacker and defender training."""

import argparse
from pathlib import Path

from fl_lightning.experiment.building import Experiment
from fl_lightning.experiment.settings import Settings, options_from_argv


def alternate(args: list[str]) -> None:
    """Run five fits in one folder, each starting from the policies of those before it."""
    parser = argparse.ArgumentParser(
        prog="fl-lightning alternate",
        description="Train RLAttack against a baseline, the defence against it, the attack against "
        "that defence, and the defence again; then evaluate on the next seed. Other options go to "
        "each fit. Called again, it goes on where it stopped.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--baseline", default="ClippedMedian", help="The first opponent.")
    parser.add_argument("--seed_everything", type=int, default=0)
    own, rest = parser.parse_known_args(args)
    # A config's attack and defence are replaced by the two that learn; later options may set them.
    after = max((i + 2 for i, word in enumerate(rest) if word in ("-c", "--config")), default=0)
    defense = "--defense=AdaAggRLPaper", "--defense.action=learning"
    common = [*rest[:after], "--attack=RLAttack", *defense, *rest[after:]]
    names = "1-attacker", "2-defender", "3-attacker", "4-defender", "5-evaluation"
    last = [own.out / name / "checkpoints" / "last.ckpt" for name in names]
    frozen = "--attack.steps=0"
    stages = (
        [f"--defense={own.baseline}"],
        [f"--attack.policy={last[0]}", frozen],
        [f"--attack.policy={last[0]}", f"--defense.policy={last[1]}"],
        [f"--attack.policy={last[2]}", frozen, f"--defense.policy={last[1]}"],
        [
            f"--attack.policy={last[2]}",
            frozen,
            f"--defense.policy={last[3]}",
            "--defense.action=frozen",
        ],
    )
    for name, checkpoint, options in zip(names, last, stages, strict=True):
        seed = own.seed_everything + (name == names[-1])
        start = f"--ckpt_path={checkpoint}" if checkpoint.exists() else f"--out={own.out / name}"
        print(f"Stage {name}")
        argv = [*common, *options, f"--seed_everything={seed}", start]
        if Experiment(Settings.resolve(options_from_argv(argv))).fit().should_stop:
            print("Call alternate again to go on.")
            return
