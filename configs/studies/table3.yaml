# The paper's Table 3, with the rate and rounds of its Appendix D.
title: Newer baselines on CIFAR-10 (Table 3)
base: cifar10
settings:
  client.lr: 0.01
  trainer.max_epochs: 100
  model.evaluate_last: 5
axes:
  data:
    CIFAR-10: {}
  defense:
    AdaAggRL: AdaAggRL
    AdaAggRLPaper: AdaAggRLPaper
    FedDefender: {config: feddefender}
    FedVal: FedVal
    Oracle: Oracle
  attack: [IPM, LMP, EB, RLAttack]
# Wang, Zhang, Wen, Qiu and Guo, AAAI 2025.
published:
  CIFAR-10:
    FedDefender: {IPM: 0.4711, LMP: 0.4196, EB: 0.1008, RLAttack: 0.4150}
    FedVal: {IPM: 0.6052, LMP: 0.0980, EB: 0.4338, RLAttack: 0.1392}
    AdaAggRLPaper: {IPM: 0.6984, LMP: 0.7063, EB: 0.7143, RLAttack: 0.7106}
