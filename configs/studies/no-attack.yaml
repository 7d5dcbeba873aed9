# The paper's Figure 10.
title: No attack (Figure 10)
settings:
  attack: null
  model.evaluate_last: 20
axes:
  data:
    MNIST: {config: mnist}
    MNIST-0.5: {config: mnist, data.partition: Skew}
    Fashion-MNIST: {config: fmnist}
  defense: [AdaAggRL, AdaAggRLPaper, FedAvg]
