# Clients take one step on 128 samples, as in the RL attack's own paper. Every round under attack
# has exactly two attackers, as Krum's f assumes.
title: The learned RL attack beside its constant action and the fixed attacks
base: fmnist
settings:
  network.width: 8
  client.steps: 1
  client.batch_size: 128
  model.attack_start: 50
  model.attackers_per_round: 2
  model.evaluate_last: 20
  trainer.max_epochs: 150
  trainer.check_val_every_n_epoch: 10
axes:
  defense:
    Krum: Krum
    ClippedMedian: {defense: ClippedMedian, defense.limit: 2}
  attack:
    none: null
    IPM: IPM
    LMP: LMP
    EB: EB
    RL learned: &rl {attack: RLAttack, attack.watch: 50, attack.inversion_steps: 30}
    RL constant: {<<: *rl, attack.action: constant}
