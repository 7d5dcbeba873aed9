# ByzFL's example: ten honest clients take one step with momentum in every round.
title: ByzFL's example
base: mnist
settings:
  network.width: 8
  client: WorkerMomentum
  client.lr: 0.1
  client.steps: 1
  client.batch_size: 25
  client.weight_decay: 0.0001
  data.holdout: 0
  data.partition: Similarity
  data.partition.holders: 10
  trainer.max_epochs: 800
  trainer.check_val_every_n_epoch: 100
  checkpoint.every: 200
  defense: Chain
axes:
  data.partition.gamma: [0.33, 0]
  attackers:
    1:
      data.clients: 11
      model.clients_per_round: 11
      model.attackers: [10]
      defense.steps: [&clip {class_path: Clip, init_args: {limit: 0.2}}, {class_path: NNM, init_args: {f: 1}}]
      defense.rule: {class_path: TrimmedMean, init_args: {f: 1}}
    2:
      data.clients: 12
      model.clients_per_round: 12
      model.attackers: [10, 11]
      defense.steps: [*clip, {class_path: NNM, init_args: {f: 2}}]
      defense.rule: {class_path: TrimmedMean, init_args: {f: 2}}
    3:
      data.clients: 13
      model.clients_per_round: 13
      model.attackers: [10, 11, 12]
      defense.steps: [*clip, {class_path: NNM, init_args: {f: 3}}]
      defense.rule: {class_path: TrimmedMean, init_args: {f: 3}}
    4:
      data.clients: 14
      model.clients_per_round: 14
      model.attackers: [10, 11, 12, 13]
      defense.steps: [*clip, {class_path: NNM, init_args: {f: 4}}]
      defense.rule: {class_path: TrimmedMean, init_args: {f: 4}}
  attack:
    ALIE: {attack: LineSearch, attack.direction: ALIE, attack.trials: 8}
    IPM: {attack: LineSearch, attack.direction: IPM, attack.trials: 8}
