"""Times every rule on random updates, beside ByzFL's where it has the rule."""

import argparse
import time
from statistics import geometric_mean

import byzfl
import torch

from fl_lightning import defenses as D

SIZES = ((10, 710_000), (100, 710_000), (10, 11_000_000))


def contenders(n: int) -> dict:
    """Ours and theirs. Rules that run the network are timed by `rounds.py` instead."""
    f = n // 5

    def then(first, second):
        return lambda updates: second(first(updates))

    return {
        "FedAvg": (D.FedAvg(), byzfl.Average()),
        "Median": (D.Median(), byzfl.Median()),
        "TrimmedMean": (D.TrimmedMean(f), byzfl.TrMean(f)),
        "Krum": (D.Krum(f), byzfl.Krum(f)),
        "MultiKrum": (D.MultiKrum(f), byzfl.MultiKrum(f)),
        "GeometricMedian": (D.GeometricMedian(), byzfl.GeometricMedian()),
        "CenteredClipping": (D.CenteredClipping(2), byzfl.CenteredClipping(tau=2.0)),
        "Clipping": (D.Clipping(2), then(byzfl.Clipping(), byzfl.Average())),
        "ClippedMedian": (D.ClippedMedian(2), then(byzfl.Clipping(), byzfl.Median())),
        "NNM": (D.NNM(f), byzfl.NNM(f) if n < 100 else None),  # theirs needs n(n − f)d numbers
        "Bucketing": (D.Bucketing(), byzfl.Bucketing(2)),
        "ARC": (D.ARC(f), byzfl.ARC(f)),
        **{
            rule.__name__: (rule(), None)
            for rule in (D.Oracle, D.Bulyan, D.DnC, D.SignGuard, D.FLAME, D.FLTrust, D.FoolsGold)
        },
        "FLDetector": (D.FLDetector(start=0), None),
    }


def milliseconds(call, updates: torch.Tensor) -> float:
    """The best of 2 to 30 calls, each on a fresh copy, since some of ByzFL's change their input."""
    times, scratch = [], torch.empty_like(updates)
    while len(times) < 2 or (sum(times) < 0.3 and len(times) < 30):
        scratch.copy_(updates)
        start = time.perf_counter()
        call(scratch)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Rules to time; by default all.")
    only, cells, ratios = parser.parse_args().only, {}, []
    for n, d in SIZES:
        updates = torch.randn(n, d, generator=torch.Generator().manual_seed(0))
        round = D.Round(theta=updates[0] * 9, reference=updates[1], malicious=[False] * n)
        for name, (ours, theirs) in contenders(n).items():
            if only and name not in only:
                continue
            extra = (round,) if isinstance(ours, D.Defense) else ()
            own = milliseconds(lambda u, rule=ours, extra=extra: rule(u, *extra), updates)
            cell = f"{own:.1f}"
            if theirs:
                ratios.append(milliseconds(theirs, updates) / own)
                cell += f" ({ratios[-1]:.1f}×)"
            cells.setdefault(name, []).append(cell)
    print("| Milliseconds (speed over ByzFL) |", " | ".join(f"{n} × {d:,}" for n, d in SIZES), "|")
    print("| --- " * (1 + len(SIZES)) + "|")
    for name, row in cells.items():
        print(f"| {name} |", " | ".join(row), "|")
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}×, least {min(ratios):.2f}×.")


if __name__ == "__main__":
    main()
