"""Prints the tables of docs/robustness.md. Finished runs in `--out` are reused."""

import argparse
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import cells


@dataclass(frozen=True)
class Cell:
    """100 rounds of EMNIST at width 8. `world` holds what `Oracle`'s run must share."""

    attack: str
    defense: str = "AdaAggRL"
    q: float = 0.5
    world: str = ""
    seed: int = 2

    @property
    def options(self) -> str:
        partition = f"--data.partition Skew --data.partition.q {self.q}"
        return (
            f"--config emnist --network.width 8 --trainer.max_epochs 100 {partition} {self.world} "
            f"--seed_everything {self.seed} --defense {self.defense} --attack {self.attack}"
        )

    @property
    def ceiling(self) -> "Cell":
        """No attack reaches `Oracle`'s model, so one run serves for all."""
        return replace(self, defense="Oracle", attack="null" if self.attack == "null" else "IPM")


def share(fraction: float) -> str:
    return f"--model.malicious_fraction {fraction}"


NOISY = "MinMax --model.attack_noise 0.7"
ATTACKS = ("IPM", "LMP", "EB", "SignFlip", "ALIE", NOISY, "LabelFlip", "LMPKrum", "Mimic")
ABLATIONS = (
    "--defense.action fixed",
    "--defense.action random",
    "--defense.without [S_R,S_cl,S_cg,S_lg]",
    "--defense.without [direction,trend,progress,agreement,peers,length]",
)
RIVALS = ("FLTrust", "Chain --defense.steps [Clip,NNM]", "AdaAggRLPaper")

TABLES = {
    "20% attackers": [Cell("null"), *map(Cell, ATTACKS)],
    "Attackers who know the defence": [Cell("Probe"), Cell("Camouflage")],
    "Harder settings": [
        Cell("SignFlip", q=0.9),
        Cell("ALIE", world=share(0.4)),
        *(Cell(attack, world=share(0.9)) for attack in ("IPM", "LMP", "EB")),
    ],
    "Steps of inversion": [Cell("SignFlip", f"AdaAggRL --defense.steps {n}") for n in (1, 10)],
    "Other rules": [Cell(NOISY, rule) for rule in RIVALS[:2]] + [Cell("EB", RIVALS[2])],
    "The backdoor": [Cell("Backdoor", rule) for rule in ("AdaAggRL", *RIVALS[:2])],
    "Without server data": [Cell(a, world="--data.holdout 0") for a in ("LMP", "SignFlip")],
    "Ablations": [Cell("LMPKrum", f"AdaAggRL {option}") for option in ABLATIONS],
}


def table(out: Path, title: str, members: list[Cell]) -> None:
    print(f"\n### {title}\n")
    print(
        "| Defence | Attack | Oracle | Loss | Attackers' weight | Honest excluded | Worst client |"
    )
    print("| --- " * 7 + "|")
    for cell in members:
        own, best = (cells.result(out, c.options) for c in (cell, cell.ceiling))
        setting = f"`{cell.attack} {cell.world}".strip() + "`" + f", q = {cell.q}" * (cell.q != 0.5)
        if not math.isnan(own["success"]):
            setting += f": succeeds on {own['success']:.1f}%"
        rates = [own["attacker_weight_share"], own["false_positive_rate"], shut_out(out, cell)]
        loss = best["accuracy"] - own["accuracy"]
        columns = [f"`{cell.defense}`", setting, f"{best['accuracy']:.2f}", f"{loss:.2f}"]
        columns += ["" if rate is None else f"{rate:.1%}" for rate in rates]
        print("|", " | ".join(map(str, columns)), "|")


def shut_out(out: Path, cell: Cell) -> float | None:
    """The largest share of its visits on which a client that never attacks was excluded."""
    rows = [row for row in cells.rows(out, cell.options, "clients.csv") if row["weight"]]
    attackers = {row["client"] for row in rows if row["malicious"] == "1"}
    visits = Counter(row["client"] for row in rows if row["client"] not in attackers)
    excluded = Counter(row["client"] for row in rows if float(row["weight"]) == 0)
    return max((excluded[client] / count for client, count in visits.items()), default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--out", type=Path, default="runs/robustness")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    needed = [c.options for members in TABLES.values() for m in members for c in (m.ceiling, m)]
    cells.run_all(args.out, args.root, needed, args.workers)
    for title, members in TABLES.items():
        table(args.out, title, members)


if __name__ == "__main__":
    main()
