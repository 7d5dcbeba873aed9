# Five rules under three attacks, on the sample in the package.
title: Quick study
base: quickstart
settings:
  network.width: 8
  trainer.max_epochs: 30
  model.evaluate_last: 5
axes:
  defense: [AdaAggRL, FedAvg, Krum, Median, Oracle]
  attack: [IPM, LMP, EB]
seeds: [0, 1]
