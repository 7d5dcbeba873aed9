# The default against Oracle on EMNIST, which its policy was not fitted to.
title: The default defence against Oracle
base: emnist
settings:
  network.width: 8
  data.partition: Skew
  model.evaluate_last: 20
  trainer.max_epochs: 100
  trainer.check_val_every_n_epoch: 20
seeds: [0, 1, 2]
axes:
  - world: &worlds
      q 0.5: {}
      40% attackers: {model.malicious_fraction: 0.4}
      q 0.9: {data.partition.q: 0.9}
    defense: [AdaAggRL]
    attack:
      <<: &stealthy
        ALIE minus: {attack: ALIE, model.attack_noise: 0.7}
        ALIE plus: {attack: ALIE, attack.sign: 1, model.attack_noise: 0.7}
        PoisonedFL: {attack: PoisonedFL, attack.period: 10}
        SignFlip: SignFlip
        LabelFlip: LabelFlip
      LineSearch: {attack: LineSearch, attack.trials: 6}
      MinMax: {attack: MinMax, model.attack_noise: 0.7}
      MinSum: MinSum
      Mimic: Mimic
      ROP: ROP
      Sparse: Sparse
      IPM: IPM
      LMP: LMP
      EB: EB
  - world: &others
      New identities: {model.new_identities: true}
      No holdout: {data.holdout: 0}
      500 rounds: {trainer.max_epochs: 500}
    defense: [AdaAggRL]
    attack: *stealthy
  - world: &majorities
      60% attackers: {model.malicious_fraction: 0.6}
      90% attackers: {model.malicious_fraction: 0.9}
    defense: [AdaAggRL]
    attack: [IPM, LMP, EB]
  - world: {<<: [*worlds, *others, *majorities]}
    defense: [Oracle]
  # No attack, under which Oracle is FedAvg.
  - {world: &usual {q 0.5: {}}, defense: [AdaAggRL, Oracle], attack: [null]}
  # Attackers who know the defence.
  - {world: *usual, defense: [AdaAggRL], attack: [Probe, Camouflage]}
  - world: *usual
    defense:
      Fixed action: {defense.action: fixed}
      No reconstructions: {defense.without: [S_R, S_cl, S_cg, S_lg]}
    attack: *stealthy
