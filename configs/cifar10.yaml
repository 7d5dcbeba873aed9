# The paper's federation on CIFAR-10.
seed_everything: 0
defense:
  class_path: AdaAggRL
  init_args:
    features: ImageNetFeatures
attack: LMP
network: ResNet18
data:
  dataset: CIFAR10
  clients: 100
  holdout: 500
  partition: IID
model:
  clients_per_round: 10
  malicious_fraction: 0.2
trainer:
  max_epochs: 500
checkpoint:
  every: 10
