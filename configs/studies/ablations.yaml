# The paper's Figures 5 (c), 5 (d) and 12.
title: The published method without some cues, on MNIST-0.5 (Figures 5 and 12)
base: mnist
settings:
  data.partition: Skew
  defense: AdaAggRLPaper
  model.evaluate_last: 20
axes:
  defense:
    All cues: {}
    Without S_cl: {defense.without: [S_cl]}
    Without S_cg and S_lg: {defense.without: [S_cg, S_lg]}
    Without S_R: {defense.without: [S_R]}
    Oracle: Oracle
  attack: [LMP, EB]
