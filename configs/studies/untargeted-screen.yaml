# For two cores: tuned rules against the strongest untargeted attacks, on a small network.
title: Untargeted attacks (screening)
base: fmnist
settings:
  network: MLP
  network.width: 32
  data.partition: Skew
  data.validation: 2000
  trainer.max_epochs: 40
  trainer.check_val_every_n_epoch: 20
  model.evaluate_last: 5
axes:
  - defense:
      AdaAggRL: AdaAggRL
      FedAvg: FedAvg
      CAF: {defense: CAF, tune: &f {defense.f: [2, 4]}}
      DnC: {defense: DnC, tune: *f}
      SMEA: {defense: SMEA, tune: *f}
      TrimmedMean: {defense: TrimmedMean, tune: *f}
      Zeno: {defense: Zeno, tune: *f}
      MultiKrum: {defense: MultiKrum, tune: {defense.f: [2, 3]}}
      CenteredClipping: CenteredClipping
      ARC, NNM, Median: Chain
      FLAME: FLAME
      FLDetector: {defense: FLDetector, defense.start: 5, defense.window: 5}
      FLTrust: FLTrust
      FoundationFL: FoundationFL
      Median: Median
    attack:
      PoisonedFL: {attack: PoisonedFL, attack.period: 10}
      Search: {attack: LineSearch, attack.trials: 6}
      ALIE minus: ALIE
      ALIE plus: {attack: ALIE, attack.sign: 1}
      MinMax plus: {attack: MinMax, attack.perturbation: negative_deviation}
      IPM: IPM
  - {defense: [Oracle]}
