# The paper's Table 1. Use --workers 1, so that nothing competes with the cell being timed.
title: Time a round (Table 1)
settings:
  trainer.max_epochs: 20
axes:
  data:
    MNIST: {config: mnist}
    CIFAR-10: {config: cifar10}
  defense:
    AdaAggRL: AdaAggRL
    AdaAggRLPaper: AdaAggRLPaper
    ClippedMedian: {defense: ClippedMedian, defense.limit: 2}
    Clipping: {defense: Clipping, defense.limit: 2}
    FLTrust: FLTrust
    Krum: Krum
    Median: Median
