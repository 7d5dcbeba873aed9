# FedDefender's clients under a plain mean. It goes after a data set's config:
#   fit --config cifar10 --config feddefender
client: FedDefender
defense: FedAvg
