# The paper's Figures 1 (S_cl), 2 (S_cg) and 11 (S_lg) on MNIST, and 13 (S_cl) on IMDB.
title: Cues of honest and malicious clients (Figures 1, 2, 11 and 13)
settings:
  model.evaluate_last: 20
axes:
  data:
    MNIST: {config: mnist}
    IMDB: {config: imdb}
  defense: [AdaAggRL, AdaAggRLPaper]
  attack: [IPM, LMP, EB, RLAttack]
