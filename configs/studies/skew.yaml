# The paper's Figures 6 (q = 0.1 and 0.5) and 9 (q = 0.9).
title: Skewed clients on MNIST (Figures 6 and 9)
base: mnist
settings:
  data.partition: Skew
  model.evaluate_last: 20
axes:
  - data.partition.q: &skews [0.1, 0.5, 0.9]
    defense:
      AdaAggRL: AdaAggRL
      AdaAggRLPaper: AdaAggRLPaper
      ClippedMedian: {defense: ClippedMedian, defense.limit: 2}
      Clipping: {defense: Clipping, defense.limit: 2}
      FLTrust: FLTrust
      Krum: Krum
      Median: Median
    attack: [IPM, LMP, EB, RLAttack]
  # No attack reaches Oracle's model, but the RL attackers are honest while they watch.
  - {data.partition.q: *skews, defense: [Oracle]}
  - data.partition.q: *skews
    defense: [Oracle]
    attack:
      RLAttack: {attack: RLAttack, attack.action: constant, attack.inversion_steps: 0}
