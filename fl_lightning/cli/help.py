"""The short help. The parser gives the long one."""

COMMANDS = """\
usage: fl-lightning COMMAND [--help]

  fit                 Train under attack, or go on from a checkpoint
  test                Evaluate a checkpoint
  sweep               Run a study and write its report
  report              Write the report of a study or a run
  export              Write a run's network for use elsewhere
  alternate           Train the RL attack and AdaAggRLPaper in turns
  train-policy        Train the default defence's policy
  train-paper-policy  Train AdaAggRLPaper's policy
"""

FIT = """\
usage: fl-lightning fit [--config NAME] [--OPTION VALUE ...]
       fl-lightning test --ckpt_path RUN

Later options override earlier ones. A class's arguments follow it, as in
--defense Krum --defense.f 3.

The run
  --config              A YAML file, or quickstart, hospitals, mnist, fmnist, emnist, cifar10, imdb
  --out                 Its folder; by default a new one in runs/
  --ckpt_path           A run's folder or checkpoint, to go on from
  --trainer.max_epochs  Rounds
  --seed_everything     The seed

The methods
  --defense             AdaAggRL, FedAvg, Median, Krum, FLTrust, ... or your own class
  --attack              LMP, IPM, EB, ALIE, Backdoor, ... or your own class
  --network             CNN, MLP, ResNet8, ResNet18, TextCNN, or your own class
  --client              Client, FedProx, SCAFFOLD, WorkerMomentum, or your own class
  --client.lr  --client.batch_size  --client.epochs  --client.optimizer
  --server_optimizer    FedAvgM, FedAdam or FedYogi

The data
  --data.dataset        MNIST, FashionMNIST, EMNIST, CIFAR10, IMDB, CSV, NPZ, ImageFolder
  --data.root           The data sets' folder, or your own file
  --data.clients        How many there are
  --data.partition      IID, Skew or Dirichlet
  --data.holdout        Samples that the server keeps
  --data.validation     Samples to tune on

The federation
  --model.clients_per_round  --model.malicious_fraction  --model.attackers
  --model.attack_start  --model.attack_stop  --model.init_from

More
  --help all            Every option
  --defense.help Krum   One class's arguments; likewise for the other classes
  --print_config        The settings that the other options come to
"""
