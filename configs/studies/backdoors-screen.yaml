# For two cores: every backdoor against no defence, and the stealthiest against the rules.
title: Backdoors (screening)
settings:
  trainer.max_epochs: 60
  trainer.check_val_every_n_epoch: 10
  model.attack_start: 5
  model.attack_stop: 50
start: {trainer.max_epochs: 100, trainer.check_val_every_n_epoch: 100}
axes:
  - data: &pictures
      Fashion-MNIST: {config: fmnist, data.partition: Skew, network.width: 8}
    defense: [FedAvg]
    attack:
      Replacement: Backdoor
      Patch: {attack: Backdoor, attack.scale: 1, attack.epochs: 2}
      PGD: {<<: &matched {attack: Backdoor, attack.epochs: 3, attack.share: 0.5}, attack.training: PGD, attack.training.every: 100}
      Neurotoxin: {<<: *matched, attack.training: Neurotoxin, attack.training.every: 100}
      Cerberus: {<<: *matched, attack.training: Cerberus, attack.training.every: 100}
      Chameleon: {<<: *matched, attack.training: Chameleon, attack.training.every: 100, attack.training.limit: 1}
      3DFed: {<<: *matched, attack.training: ThreeDFed, attack.training.every: 100}
      CriticalLayers: &critical {<<: *matched, attack.training: CriticalLayers}
  - data: *pictures  # the control of all the above, which share a patch
    defense: {Oracle: {defense: Oracle, attack: Backdoor}}
  - data: *pictures
    defense: [FedAvg, Oracle]
    attack:
      Blend: {<<: *matched, attack.trigger: Blend, attack.scale: 1}
      DBA: {<<: *matched, attack.trigger: DBA, attack.scale: 1}
      EdgeCase: {<<: *matched, attack.trigger: EdgeCase, attack.scale: 1, model.attackers_per_round: 2}
      TargetedFlip: {attack: TargetedFlip, attack.source: 6, attack.target: 0, attack.share: 0.5, attack.scale: 5, model.attackers_per_round: 2}
      A3FL: &a3fl {attack: Backdoor, attack.trigger: A3FL, attack.share: 0.15}
      Mirage: &mirage {attack: Backdoor, attack.trigger: Mirage, attack.share: 0.15}
      IBA: &iba {attack: Backdoor, attack.trigger: IBA, attack.trigger.start: 0.05, attack.epochs: 4, attack.share: 0.3, model.attackers_per_round: 2}
  - data:
      IMDB: {config: imdb, network.embedding: 16, network.filters: 16, data.dataset.length: 100}
    defense: [FedAvg, Oracle]
    attack:
      Words: {<<: *matched, attack.target: 1, attack.scale: 1}
  - data: *pictures
    defense: [AdaAggRL, FLAME, FLTrust, Median, MultiKrum]
    attack: {CriticalLayers: *critical, A3FL: *a3fl, Mirage: *mirage, IBA: *iba}
  - data: *pictures
    defense:
      AlignIns: AlignIns
      BackdoorIndicator: {defense: BackdoorIndicator, defense.start: 0, defense.samples: 50, defense.steps: 60, defense.lr: 0.02}
      DeepSight: DeepSight
      FineTuning: {defense: FineTuning, defense.lr: 0.03}
      LASA: LASA
      MARS: MARS
      MASA: {defense: MASA, defense.epochs: 2}
      MultiMetrics: MultiMetrics
      RLR: RLR
      WeakDP: WeakDP
    attack: {CriticalLayers: *critical, A3FL: *a3fl}
  - data: *pictures
    defense: [LASA, WeakDP]
    attack: {Mirage: *mirage, IBA: *iba}
  - data: *pictures
    defense: [AlignIns, DeepSight, MARS, MultiMetrics]
    attack: {IBA: *iba}
