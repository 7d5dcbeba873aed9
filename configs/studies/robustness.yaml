# The default against Oracle, on data and a seed that neither its design nor its policy was fitted to.
title: The default defence against Oracle
base: emnist
settings:
  network.width: 8
  data.partition: Skew
  model.evaluate_last: 20
  trainer.max_epochs: 100
  trainer.check_val_every_n_epoch: 10
seeds: [6]
axes:
  # Every untargeted attack.
  - world: &worlds
      q 0.5: {}
      40% attackers: {model.malicious_fraction: 0.4}
      q 0.9: {data.partition.q: 0.9}
      IID: {data.partition: IID}
    defense: [AdaAggRL]
    attack:
      ALIE: ALIE
      ALIE noisy: &alie {attack: ALIE, model.attack_noise: 0.7}
      SignFlip: SignFlip
      Mimic: Mimic
      LabelFlip: LabelFlip
      MinMax: MinMax
      MinMax noisy: &minmax {attack: MinMax, model.attack_noise: 0.7}
      MinSum: MinSum
      LMPKrum: LMPKrum
      LMPPartial: LMPPartial
      LMP: LMP
      IPM: IPM
      EB: EB
      Gaussian: Gaussian
      MPAF: MPAF
  - {world: *worlds, defense: [Oracle]}
  # No attack, under which Oracle is FedAvg.
  - world: {q 0.5: {}, q 0.9: {data.partition.q: 0.9}, IID: {data.partition: IID}}
    defense: [AdaAggRL, Oracle]
    attack: [null]
  # Attackers who know the defence, earn its trust first, or strike now and then.
  - world: &usual {q 0.5: {}}
    defense: [AdaAggRL]
    attack: [Probe, Camouflage, RLAttack]
  - world: *usual
    defense: [Oracle]
    attack:
      RLAttack: {attack: RLAttack, attack.action: constant, attack.inversion_steps: 0}
  - world: &timings
      From round 51: {model.attack_start: 50}
      3 rounds in 10: {model.attack_probability: 0.3}
    defense: [AdaAggRL]
    attack: {ALIE noisy: *alie, SignFlip: SignFlip, EB: EB}
  - {world: *timings, defense: [Oracle]}
  # A majority of attackers.
  - world: &majorities
      60% attackers: {model.malicious_fraction: 0.6}
      90% attackers: {model.malicious_fraction: 0.9}
    defense: [AdaAggRL]
    attack: [IPM, LMP, EB]
  - {world: *majorities, defense: [Oracle]}
  # No data on the server.
  - world: &dataless {No holdout: {data.holdout: 0}}
    defense: [AdaAggRL]
    attack: {ALIE noisy: *alie, SignFlip: SignFlip, MinMax noisy: *minmax, LMP: LMP, EB: EB}
  - {world: *dataless, defense: [Oracle]}
  # The agent, on attacks that it was not trained on, and the cues.
  - world: *usual
    defense:
      Fixed action: {defense.action: fixed}
      Random action: {defense.action: random}
      No inversion cues: {defense.without: [S_R, S_cl, S_cg, S_lg]}
    attack: [Mimic, MinSum, LMPKrum, Probe]
  - world: {q 0.9: {data.partition.q: 0.9}}
    defense: {No vetting: {defense.vet: false}}
    attack: {ALIE noisy: *alie, LabelFlip: LabelFlip}
  # The other rules. Fixed limits are set near the length of an honest update, about 0.4.
  - world: *usual
    defense:
      <<: &leaders
        FLTrust: FLTrust
        Clip + NNM + median:
          defense: Chain
          defense.steps: [{class_path: Clip, init_args: {limit: 2}}, NNM]
        MultiKrum: MultiKrum
        FLAME: FLAME
      AdaAggRLPaper: AdaAggRLPaper
      Bulyan: Bulyan
      CenteredClipping: {defense: CenteredClipping, defense.tau: 0.5}
      ClippedMedian: {defense: ClippedMedian, defense.limit: 0.5}
      Clipping: {defense: Clipping, defense.limit: 0.5}
      DnC: DnC
      FedVal: FedVal
      FLDetector: FLDetector
      FoolsGold: FoolsGold
      GeometricMedian: GeometricMedian
      Krum: Krum
      Median: Median
      SignGuard: SignGuard
      TrimmedMean: TrimmedMean
    attack: {ALIE noisy: *alie, MinMax noisy: *minmax}
  - world: *usual
    defense: {<<: *leaders, AdaAggRL: AdaAggRL, FedAvg: FedAvg, Oracle: Oracle}
    attack: [Backdoor]
