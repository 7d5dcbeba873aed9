"""Runs the defended strategy for a round, or goes on with it."""

import torch
from clients import samples
from flwr.app import MetricRecord
from flwr.serverapp import ServerApp

from fl_lightning.defenses import AdaAggRL
from fl_lightning.flower import Defended

app = ServerApp()


@app.main()
def main(grid, context):
    torch.manual_seed(0)
    holdout, (inputs, labels) = (tuple(map(torch.from_numpy, samples(s, 300))) for s in (98, 99))
    options = {"min_available_nodes": 3, "fraction_evaluate": 0, "out": context.run_config["out"]}
    network = torch.nn.Linear(20, 3)
    strategy = Defended(AdaAggRL(), network, cohort=3, examples=640, holdout=holdout, **options)

    def evaluate(round, arrays):
        right = strategy.network(inputs).argmax(1) == labels
        return MetricRecord({"accuracy": right.float().mean().item()})

    strategy.start(grid, strategy.arrays, 1, 200, evaluate_fn=evaluate)
