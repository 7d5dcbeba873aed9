# Sentiment of film reviews, as in the paper's Appendix E.
seed_everything: 0
defense: AdaAggRL
attack: LMP
network: TextCNN
data:
  dataset: IMDB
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
