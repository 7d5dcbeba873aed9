# The paper's Table 2. Its curves are Figures 4, 7 and 8.
title: Accuracy under attack (Table 2)
settings:
  model.evaluate_last: 20
axes:
  - data: &data
      MNIST: {config: mnist}
      MNIST-0.5: {config: mnist, data.partition: Skew}
      Fashion-MNIST: {config: fmnist}
      EMNIST: {config: emnist}
      CIFAR-10: {config: cifar10}
    defense:
      AdaAggRL: AdaAggRL
      AdaAggRLPaper: AdaAggRLPaper
      ClippedMedian: {defense: ClippedMedian, defense.limit: 2}
      Clipping: {defense: Clipping, defense.limit: 2}
      FLTrust: FLTrust
      Krum: Krum
      Median: Median
    attack: [IPM, LMP, EB, RLAttack]
  # No attack reaches Oracle's model, but the RL attackers are honest while they watch.
  - {data: *data, defense: [Oracle]}
  - data: *data
    defense: [Oracle]
    attack:
      RLAttack: {attack: RLAttack, attack.action: constant, attack.inversion_steps: 0}
# Wang, Zhang, Wen, Qiu and Guo, AAAI 2025.
published:
  MNIST:
    ClippedMedian: {IPM: 0.9537, LMP: 0.9329, EB: 0.9598, RLAttack: 0.5550}
    Clipping: {IPM: 0.9654, LMP: 0.1944, EB: 0.9151, RLAttack: 0.5750}
    FLTrust: {IPM: 0.9591, LMP: 0.9618, EB: 0.9231, RLAttack: 0.7300}
    Krum: {IPM: 0.7897, LMP: 0.9458, EB: 0.9325, RLAttack: 0.6875}
    Median: {IPM: 0.9549, LMP: 0.1135, EB: 0.0981, RLAttack: 0.2750}
    AdaAggRLPaper: {IPM: 0.9658, LMP: 0.9636, EB: 0.9659, RLAttack: 0.9655}
  MNIST-0.5:
    ClippedMedian: {IPM: 0.9479, LMP: 0.9198, EB: 0.9466, RLAttack: 0.4250}
    Clipping: {IPM: 0.9576, LMP: 0.0986, EB: 0.7867, RLAttack: 0.4900}
    FLTrust: {IPM: 0.9414, LMP: 0.9412, EB: 0.9488, RLAttack: 0.4375}
    Krum: {IPM: 0.7608, LMP: 0.9259, EB: 0.9274, RLAttack: 0.1563}
    Median: {IPM: 0.9448, LMP: 0.1032, EB: 0.0974, RLAttack: 0.1563}
    AdaAggRLPaper: {IPM: 0.9617, LMP: 0.9604, EB: 0.9608, RLAttack: 0.9559}
  Fashion-MNIST:
    ClippedMedian: {IPM: 0.8123, LMP: 0.7722, EB: 0.7935, RLAttack: 0.6300}
    Clipping: {IPM: 0.8261, LMP: 0.6015, EB: 0.7249, RLAttack: 0.4600}
    FLTrust: {IPM: 0.8344, LMP: 0.8386, EB: 0.8154, RLAttack: 0.6150}
    Krum: {IPM: 0.6610, LMP: 0.7942, EB: 0.8082, RLAttack: 0.5625}
    Median: {IPM: 0.8171, LMP: 0.1001, EB: 0.1002, RLAttack: 0.0938}
    AdaAggRLPaper: {IPM: 0.8398, LMP: 0.8400, EB: 0.8411, RLAttack: 0.8337}
  EMNIST:
    ClippedMedian: {IPM: 0.8724, LMP: 0.8289, EB: 0.8780, RLAttack: 0.1857}
    Clipping: {IPM: 0.8834, LMP: 0.0008, EB: 0.6694, RLAttack: 0.1700}
    FLTrust: {IPM: 0.8741, LMP: 0.8684, EB: 0.8618, RLAttack: 0.2400}
    Krum: {IPM: 0.5418, LMP: 0.8135, EB: 0.8309, RLAttack: 0.0312}
    Median: {IPM: 0.8716, LMP: 0.4331, EB: 0.0388, RLAttack: 0.1850}
    AdaAggRLPaper: {IPM: 0.8805, LMP: 0.8776, EB: 0.8816, RLAttack: 0.8786}
  CIFAR-10:
    ClippedMedian: {IPM: 0.7364, LMP: 0.6048, EB: 0.7091, RLAttack: 0.1150}
    Clipping: {IPM: 0.6589, LMP: 0.1388, EB: 0.1002, RLAttack: 0.0850}
    FLTrust: {IPM: 0.6709, LMP: 0.7312, EB: 0.5786, RLAttack: 0.6450}
    Krum: {IPM: 0.7028, LMP: 0.7283, EB: 0.7238, RLAttack: 0.0900}
    Median: {IPM: 0.7309, LMP: 0.1018, EB: 0.4484, RLAttack: 0.0900}
    AdaAggRLPaper: {IPM: 0.7497, LMP: 0.7583, EB: 0.7452, RLAttack: 0.7531}
