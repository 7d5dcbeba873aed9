# Federations as they come: rare classes, and sites of unlike sizes and features.
title: Ordinary federations
settings:
  network: MLP
  data.holdout: 100
  model.malicious_fraction: 0.25
  trainer.max_epochs: 30
  trainer.check_val_every_n_epoch: 30
axes:
  - federation: &federations
      even: {data.dataset: Sites}
      rare: {data.dataset: Sites, data.dataset.bias: -4.5}
      unequal: &unequal {data.dataset: Sites, data.dataset.sizes: [6000, 3000, 1500, 800, 400, 250, 150, 80]}
      one giant: {data.dataset: Sites, data.dataset.sizes: [10000, 500, 500, 500, 500, 500, 500, 500, 500, 500]}
      unlike: &unlike {<<: *unequal, data.dataset.bias: -4.5, data.dataset.shift: 0.5}
      unlike with Adam: {<<: *unlike, client.optimizer: Adam, client.lr: 0.001, client.epochs: 3}
      unlike without a holdout: {<<: *unlike, data.holdout: 0}
      shirts: {data.dataset: Imbalanced, data.dataset.positive: 6, data.holdout: 500}
      long tail: {data.dataset: Imbalanced, data.dataset.rarest: 0.05, data.clients: 40, data.partition: Dirichlet, data.holdout: 500}
      hospitals: &hospitals {data.dataset: Hospitals, client.batch_size: 16, data.holdout: 40}
      hospitals without a holdout: {<<: *hospitals, data.holdout: 0}
    defense: [AdaAggRL]
    attack: [null, SignFlip, LabelFlip, IPM]
  - {federation: *federations, defense: [Oracle], attack: [null]}  # which is FedAvg
  - {federation: *federations, defense: {Oracle: {defense: Oracle, attack: IPM}}}
seeds: [0, 1, 2]
