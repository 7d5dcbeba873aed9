seed_everything: 0
threads: 1
defense:
  class_path: fl_lightning.defenses.Chain
  init_args:
    steps:
    - class_path: fl_lightning.defenses.Clip
      init_args:
        limit: 2.0
    rule: null
attack: null
client:
  class_path: fl_lightning.Client
  init_args:
    lr: 5.0
    batch_size: 64
    epochs: 1
    steps: null
network:
  class_path: fl_lightning.networks.MLP
  init_args:
    width: 4
    depth: 2
model:
  clients_per_round: 3
  malicious_fraction: 0.2
  attackers_per_round: null
  attack_start: 0
  attack_probability: 1.0
  attack_noise: 0.0
  evaluate_last: 1
  batched: true
data:
  dataset:
    class_path: fl_lightning.data.NPZ
    init_args:
      test_share: 0.2
      split_seed: 0
      match_case: null
  root: /data/signals.npz
  clients: 4
  holdout: 4
  partition: null
checkpoint:
  every: 10
tensorboard:
  pictures_every: 10
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 3
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
