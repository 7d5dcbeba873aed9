# Every backdoor against every rule, from a trained start, with rules tuned on validation data.
title: Backdoors
settings:
  data.partition: Skew
  data.validation: 2000
  trainer.max_epochs: 200
  trainer.check_val_every_n_epoch: 5
  model.attack_start: 10
  model.attack_stop: 110
  model.evaluate_last: 10
start: {trainer.max_epochs: 200, trainer.check_val_every_n_epoch: 50}
axes:
  data:
    Fashion-MNIST: {config: fmnist, network.width: 16}
    CIFAR-10: {config: cifar10, network: ResNet8}
  defense:
    AdaAggRL: AdaAggRL
    FedAvg: FedAvg
    Oracle: Oracle
    AlignIns: {defense: AlignIns, tune: {defense.radius: [0.5, 1, 2]}}
    BackdoorIndicator: {defense: BackdoorIndicator, defense.start: 0, tune: {defense.samples: [100, 800]}}
    DeepSight: DeepSight
    FineTuning: {defense: FineTuning, tune: {defense.lr: [0.01, 0.03, 0.1]}}
    FLAME: {defense: FLAME, tune: {defense.noise: [0.001, 0.01]}}
    FLTrust: FLTrust
    LASA: {defense: LASA, tune: {defense.radius: [1, 2]}}
    MARS: {defense: MARS, tune: {defense.threshold: [0.0003, 0.003, 0.03]}}
    MASA: {defense: MASA, tune: {defense.radius: [0.5, 1]}}
    Median: Median
    MultiKrum: {defense: MultiKrum, tune: {defense.f: [2, 3]}}
    MultiMetrics: {defense: MultiMetrics, tune: {defense.share: [0.3, 0.5]}}
    RLR: {defense: RLR, tune: {defense.threshold: [2, 4, 6]}}
    WeakDP: {defense: WeakDP, tune: {defense.noise: [0.001, 0.005, 0.025]}}
  attack:
    Replacement: Backdoor
    Patch: {attack: Backdoor, attack.scale: 1, attack.epochs: 2}
    PGD: {<<: &matched {attack: Backdoor, attack.epochs: 3, attack.share: 0.5}, attack.training: PGD, attack.training.every: 100}
    Neurotoxin: {<<: *matched, attack.training: Neurotoxin, attack.training.every: 100}
    Cerberus: {<<: *matched, attack.training: Cerberus, attack.training.every: 100}
    Chameleon: {<<: *matched, attack.training: Chameleon, attack.training.every: 100, attack.training.limit: 1}
    3DFed: {<<: *matched, attack.training: ThreeDFed, attack.training.every: 100}
    CriticalLayers: {<<: *matched, attack.training: CriticalLayers}
    Blend: {<<: *matched, attack.trigger: Blend, attack.scale: 1}
    DBA: {<<: *matched, attack.trigger: DBA, attack.scale: 1}
    EdgeCase: {<<: *matched, attack.trigger: EdgeCase, attack.scale: 1, model.attackers_per_round: 2}
    TargetedFlip: {attack: TargetedFlip, attack.source: 6, attack.target: 0, attack.share: 0.5, attack.scale: 5, model.attackers_per_round: 2}
    A3FL: {attack: Backdoor, attack.trigger: A3FL, attack.share: 0.15}
    Mirage: {attack: Backdoor, attack.trigger: Mirage, attack.share: 0.15}
    IBA: {attack: Backdoor, attack.trigger: IBA, attack.trigger.start: 0.05, attack.epochs: 4, attack.share: 0.3, model.attackers_per_round: 2}
seeds: [0, 1, 2]
