"""The learned RL attack beside its constant action and the three fixed attacks of the paper.

Clients take one step on 128 samples, as in the RL attack's own paper. Every round has exactly two
attackers, as Krum's f assumes.
"""

import argparse
from pathlib import Path

import cells

SETTING = (
    "--config fmnist --network.width 8 --trainer.max_epochs 150 --client.steps 1 "
    "--client.batch_size 128 --model.attack_start 50 --model.attackers_per_round 2"
)
WATCH = "--attack.watch 50 --attack.inversion_steps 30"
ATTACKS = {
    "None": "null",
    "IPM": "IPM",
    "LMP": "LMP",
    "EB": "EB",
    "RL, constant": f"RLAttack --attack.action constant {WATCH}",
    "RL, learned": f"RLAttack {WATCH}",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--out", type=Path, default="runs/rl_attack")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    grid = {
        defense: [f"{SETTING} --defense {defense} --attack {a}" for a in ATTACKS.values()]
        for defense in ("Krum", "ClippedMedian")
    }
    cells.run_all(args.out, args.root, [c for row in grid.values() for c in row], args.workers)
    print("| Accuracy |", " | ".join(ATTACKS), "|\n" + "| --- " * (1 + len(ATTACKS)) + "|")
    for defense, row in grid.items():
        figures = (f"{cells.result(args.out, cell)['accuracy']:.1f}" for cell in row)
        print(f"| `{defense}` |", " | ".join(figures), "|")


if __name__ == "__main__":
    main()
