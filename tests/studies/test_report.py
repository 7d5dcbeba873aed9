"""Reports, on runs whose figures are written by hand."""

import csv
import json
import re

import pandas as pd
import pytest
import yaml
from helpers import fit, refusal

from fl_lightning import cli
from fl_lightning.studies.report.tables import auc

NASTY = "=A1 <script>$\\frac$ | 5%_&"
# The last two of three rounds count.
ACCURACIES = {
    ("Oracle", None): [(0.90, 0.90), (0.80, 0.84)],
    ("Krum", "EB"): [(0.80, 0.90), (0.70, 0.80)],
    ("Krum", "LMP"): [(0.50, 0.50), (0.50, 0.50)],
    (NASTY, "EB"): [(0.89, 0.89), (0.81, 0.81)],
    (NASTY, "LMP"): [(0.88, 0.88), (0.80, 0.80)],
}
VISITS = "round,client,malicious,weight,S_R\n1,4,1,0,0.1\n1,5,0,1,0.5\n2,5,0,0,0.4\n2,6,0,1,0.6\n"


def write_cell(out, name, labels, seed, metrics):
    """Returns its entry in `study.json`."""
    (home := out / "cells" / name).mkdir(parents=True)
    config = {"model": {"evaluate_last": 2}, "seed_everything": seed, "attack": None}
    (home / "config.yaml").write_text(yaml.safe_dump(config))
    (home / "metrics.csv").write_text(metrics)
    (home / "clients.csv").write_text(VISITS)
    figures = {"attacker_weight_share": 0.1 * seed, "false_positive_rate": 0.25}
    figures |= {"precision": None, "recall": 1, "seconds_per_round": 2, "rounds": 3}
    summary = figures | {"warnings": [], "interrupted": False, "skipped_rounds": 0}
    (home / "summary.json").write_text(json.dumps(summary))
    return {"name": name, "labels": labels, "seed": seed}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    out, cells = tmp_path_factory.mktemp("study"), []
    for place, ((defense, attack), seeds) in enumerate(ACCURACIES.items()):
        for seed, (second, third) in enumerate(seeds):
            labels = {"defense": defense} | ({"attack": attack} if attack else {})
            metrics = f"round,test_accuracy\n1,0\n2,{second}\n3,{third}\n"
            cells.append(write_cell(out, f"{place}-{seed}", labels, seed, metrics))
    cells.append({"name": "absent", "labels": {"defense": "Median"}, "seed": 0})
    study = {"title": NASTY, "cells": cells, "published": {"": {"Krum": {"EB": 0.123}}}}
    (out / "study.json").write_text(json.dumps(study))
    cli.main(["report", str(out)])
    return out


def lines(out, name):
    """Without the padding of Markdown's columns."""
    return re.sub(" +", " ", (out / "report" / name).read_text()).splitlines()


def test_accuracy_is_the_mean_and_deviation_over_the_seeds(reported):
    table = lines(reported, "accuracy.md")
    assert table[0] == "| Defence | EB | LMP |"
    assert table[2] == "| Krum | 80.00 ± 7.07 (12.30) | 50.00 ± 0.00 |"
    assert table[4] == "| Oracle | 86.00 ± 5.66 | 86.00 ± 5.66 |"


def test_the_gap_pairs_each_run_with_the_oracle_of_its_seed(reported):
    assert lines(reported, "gap.md")[2] == "| Krum | 6.00 ± 1.41 | 36.00 ± 5.66 |"


def test_the_worst_case_ranks_the_defences(reported):
    assert list(csv.reader(lines(reported, "worst-case.csv")))[1:] == [
        ["'" + NASTY, "LMP", "84.0", "2.0", "2"],
        ["Krum", "LMP", "50.0", "36.0", "2"],
    ]


@pytest.mark.parametrize("oracle", [{}, {"Oracle": "0.90,0.03"}])
def test_a_backdoor_that_succeeds_ranks_last_whatever_the_accuracy(tmp_path, oracle):
    figures = {"Open": "0.91,0.99", "Slow": "0.70,0.03", "Good": "0.89,0.04"} | oracle
    header = "round,test_accuracy,attack_success_rate"
    cells = [
        write_cell(tmp_path, rule, {"defense": rule, "attack": "B"}, 0, f"{header}\n1,{row}\n")
        for rule, row in figures.items()
    ]
    (tmp_path / "study.json").write_text(json.dumps({"title": "", "cells": cells, "published": {}}))
    cli.main(["report", str(tmp_path)])
    ranked = list(csv.DictReader(lines(tmp_path, "worst-case.csv")))
    assert [row["Defence"] for row in ranked] == ["Good", "Slow", "Open"]
    assert ranked[-1]["Attack success"] == "99.0"


def test_detection(reported):
    assert lines(reported, "detection.md")[2] == "| Krum | EB | 5.0 | 100.0 | 25.0 | 50.0 |"


def test_names_stay_text(reported):
    assert "<script" not in (reported / "report.html").read_text()
    assert r"| =A1 \<script\>\$\\frac\$ \| 5%\_\& | 1.00" in lines(reported, "gap.md")[3]
    assert lines(reported, "gap.tex")[5].startswith(
        r"=A1 \textless{}script\textgreater{}\$\textbackslash{}frac\$ \textbar{} 5\%\_\& & \textbf"
    )


def test_the_page_stands_alone_and_names_what_is_missing(reported):
    page = (reported / "report.html").read_text()
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    assert "<code>absent</code>: not run" in page
    for name in ("heat-map", "curves", "weights-1", "cues-1-1"):
        assert f'id="{name}"' in page
        assert (reported / "report" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (reported / "report" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_one_run(tmp_path, capsys):
    assert "neither a study nor a run" in refusal(capsys, "report", str(tmp_path))
    accuracy = fit(tmp_path, 2, "--defense=Median")["test_accuracy"]
    cli.main(["report", str(tmp_path)])
    assert lines(tmp_path, "accuracy.md")[2] == f"| Median | {100 * accuracy:.2f} |"


def test_a_cues_auc_counts_the_pairs_in_which_the_poisoned_value_is_lower():
    values = pd.Series([1, 3, 2, 3, 4, None])
    assert auc(values, pd.Series([1, 1, 0, 0, 0, 1])) == (3 + 1.5) / 6
