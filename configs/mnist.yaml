# The paper's federation on MNIST. For its MNIST-0.5, add --data.partition Skew.
seed_everything: 0
defense: AdaAggRL
attack: LMP
network:
  class_path: CNN
  init_args:
    width: 64
data:
  dataset: MNIST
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
