"""Runs Flower's FedAvg and then the defended strategy, and writes down their accuracies."""

import json
from pathlib import Path

import torch
from clients import samples
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from fl_lightning.defenses import AdaAggRL
from fl_lightning.flower import Defended

app = ServerApp()


@app.main()
def main(grid, context):
    torch.manual_seed(0)
    network, results = torch.nn.Linear(20, 3), {}
    holdout, (inputs, labels) = (tuple(map(torch.from_numpy, samples(s, 300))) for s in (98, 99))
    options = {"min_available_nodes": 3, "fraction_evaluate": 0}
    defended = Defended(AdaAggRL(), network, cohort=3, examples=320, holdout=holdout, **options)
    initial = defended.arrays
    for name, strategy in (("FedAvg", FedAvg(**options)), ("AdaAggRL", defended)):
        network.load_state_dict(strategy.start(grid, initial, 2, 200).arrays.to_torch_state_dict())
        results[name] = (network(inputs).argmax(1) == labels).float().mean().item()
    results["weights"] = sorted(defended.weights.values())
    Path(context.run_config["out"]).write_text(json.dumps(results))
