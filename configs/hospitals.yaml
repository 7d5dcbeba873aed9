# Four real hospitals, which ship with the package. Nobody attacks.
seed_everything: 0
defense: AdaAggRL
network: MLP
client:
  class_path: Client
  init_args:
    batch_size: 16
data:
  dataset: Hospitals
  holdout: 40
trainer:
  max_epochs: 30
