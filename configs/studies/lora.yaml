# Poisoning under LoRA, with a frozen A and with separate means.
title: Attacks on MiniLM with LoRA
base: minilm
axes:
  - form:
      frozen A: {}
    defense: [AdaAggRL, FedAvg, Median, MultiKrum]
    attack:
      SignFlip: SignFlip
      LabelFlip: LabelFlip
      Words: &words {attack: Backdoor, attack.target: 1, attack.scale: 1, attack.trigger: Words, attack.trigger.phrase: cf mn bb}
  - form:
      frozen A: {}
    defense: {Oracle: {defense: Oracle, <<: *words}}
  - form: &separate
      separate: {network.lora_form: separate}
    defense: [AdaAggRL, FedAvg, Median]
    attack: [Rescale]
  - {form: *separate, defense: [Oracle], attack: [Rescale]}
