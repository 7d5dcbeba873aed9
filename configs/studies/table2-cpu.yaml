# Table 2 cut down for two CPU cores: narrower, shorter, a smaller RL attack, and no CIFAR-10.
title: Accuracy under attack (Table 2 at width 8 for 60 rounds)
settings:
  network.width: 8
  trainer.max_epochs: 60
  trainer.check_val_every_n_epoch: 4
  model.evaluate_last: 10
axes:
  - data: &data
      MNIST: {config: mnist}
      MNIST-0.5: {config: mnist, data.partition: Skew}
      Fashion-MNIST: {config: fmnist}
      EMNIST: {config: emnist}
    defense:
      AdaAggRL: AdaAggRL
      AdaAggRLPaper: AdaAggRLPaper
      ClippedMedian: {defense: ClippedMedian, defense.limit: 2}
      Clipping: {defense: Clipping, defense.limit: 2}
      # The paper's limit of 2 is several times an honest update's length at this width.
      Clipping at 0.5: {defense: Clipping, defense.limit: 0.5}
      FLTrust: FLTrust
      Krum: Krum
      Median: Median
    attack:
      IPM: IPM
      LMP: LMP
      EB: EB
      RLAttack: &rl
        attack: RLAttack
        attack.watch: 10
        attack.inversion_steps: 30
        attack.steps: 128
        attack.agent.random_steps: 64
  - {data: *data, defense: [Oracle]}
  - data: *data
    defense: [Oracle]
    attack:
      RLAttack: {<<: *rl, attack.action: constant, attack.inversion_steps: 0}
published: table2
