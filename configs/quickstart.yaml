# A small federation under attack, on the Fashion-MNIST sample in the package.
seed_everything: 0
defense: AdaAggRL
attack: LMP
network:
  class_path: CNN
  init_args:
    width: 16
data:
  dataset: FashionSample
  clients: 25
  partition: IID
model:
  malicious_fraction: 0.2
trainer:
  max_epochs: 50
checkpoint:
  every: 10
