# Tuned rules against every untargeted attack, with and without client momentum.
title: Untargeted attacks
base: fmnist
settings:
  network.width: 16
  data.partition: Skew
  data.validation: 2000
  trainer.max_epochs: 200
  trainer.check_val_every_n_epoch: 10
  model.evaluate_last: 10
axes:
  - clients: &clients
      plain: {}
      momentum: {client: WorkerMomentum}
    defense:
      AdaAggRL: AdaAggRL
      FedAvg: FedAvg
      CAF: {defense: CAF, tune: &f {defense.f: [2, 3, 4]}}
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
      MDA: {defense: MDA, tune: *f}
      AlignIns: {defense: AlignIns, tune: {defense.radius: [1, 2]}}
      GeometricMedian: GeometricMedian
      LASA: {defense: LASA, tune: {defense.radius: [1, 2]}}
      SignGuard: SignGuard
      FedVal: FedVal
    attack:
      none: null
      PoisonedFL: {attack: PoisonedFL, attack.period: 10}
      Search: {attack: LineSearch}
      ALIE minus: ALIE
      ALIE plus: {attack: ALIE, attack.sign: 1}
      MinMax plus: {attack: MinMax, attack.perturbation: negative_deviation}
      IPM: IPM
      PoisonedFL 1: {attack: PoisonedFL, attack.scale: 1}
      Search IPM: {attack: LineSearch, attack.direction: IPM}
      MinMax minus: {attack: MinMax, attack.perturbation: deviation}
      MinSum minus: {attack: MinSum, attack.perturbation: deviation}
      MinSum plus: {attack: MinSum, attack.perturbation: negative_deviation}
      Mimic first: Mimic
      Mimic extreme: {attack: Mimic, attack.choice: extreme}
      LMP: LMP
      LabelFlip: LabelFlip
      ROP: ROP
      Sparse: Sparse
      FreeRider: FreeRider
  - {clients: *clients, defense: [Oracle]}
seeds: [0, 1, 2]
