# The paper's Figure 5 (a) and (b).
title: The share of attackers on MNIST-0.5 (Figure 5)
base: mnist
settings:
  data.partition: Skew
  model.evaluate_last: 20
axes:
  - model.malicious_fraction: &shares [0.0, 0.2, 0.4, 0.6, 0.9, 0.95]
    defense:
      AdaAggRL: AdaAggRL
      AdaAggRLPaper: AdaAggRLPaper
      ClippedMedian: {defense: ClippedMedian, defense.limit: 2}
      Clipping: {defense: Clipping, defense.limit: 2}
      FLTrust: FLTrust
      Krum: Krum
      Median: Median
    attack: [LMP, EB]
  - {model.malicious_fraction: *shares, defense: [Oracle]}
