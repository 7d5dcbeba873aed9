# MiniLM with LoRA on film reviews. It needs the extra `huggingface`.
seed_everything: 0
defense:
  class_path: AdaAggRL
  init_args:
    images: 4  # inverting 16 through a transformer takes twice as long as a client's training
network:
  class_path: HuggingFace
  init_args:
    name: sentence-transformers/all-MiniLM-L6-v2
client:
  class_path: Client
  init_args:
    optimizer: Adam
    lr: 0.005
    batch_size: 16
    steps: 4
data:
  dataset:
    class_path: IMDB
    init_args:
      length: 64
  clients: 20
  holdout: 64
  test: 2000
model:
  clients_per_round: 6
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 20
