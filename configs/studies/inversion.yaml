# The paper's Appendix B.
title: Steps and images of the inversion, on MNIST (Appendix B)
base: mnist
settings:
  model.evaluate_last: 20
axes:
  defense: [AdaAggRL, AdaAggRLPaper]
  defense.images: [16, 32]
  defense.steps: [3, 10, 20, 30, 50]
