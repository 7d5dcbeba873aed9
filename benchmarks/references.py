"""A round as ByzFL runs it."""

import torch
from torchvision import datasets, transforms

from fl_lightning.networks import CNN


def torchvision_shards(root: str, indices: list) -> list:
    """Shards as ByzFL's own experiments feed them: torchvision's data set, with transforms."""
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.286, 0.353)])
    whole = datasets.FashionMNIST(root, transform=steps)
    return [torch.utils.data.Subset(whole, shard.tolist()) for shard in indices]


def byzfl_round(width: int, shards: list, device: str):
    """ByzFL's own federated averaging under its Median. `shards` are torch data sets."""
    import byzfl
    from byzfl.fed_framework import models

    models.PaperCNN = lambda: CNN(width)
    common = {
        "model_name": "PaperCNN",
        "device": device,
        "optimizer_name": "SGD",
        "learning_rate": 0.05,
        "weight_decay": 0.0,
        "milestones": [],
        "learning_rate_decay": 1.0,
    }
    local = {"loss_name": "CrossEntropyLoss", "LabelFlipping": False, "nb_labels": 10}
    local |= {"momentum": 0.0, "store_per_client_metrics": False}
    loaders = [torch.utils.data.DataLoader(s, 64, True) for s in shards]
    clients = [byzfl.Client(common | local | {"training_dataloader": each}) for each in loaders]
    rule = {"aggregator_info": {"name": "Median", "parameters": {}}, "pre_agg_list": []}
    server = byzfl.Server(common | rule | {"test_loader": loaders[0]})

    def run() -> None:
        for client, loader in zip(clients, loaders, strict=True):
            client.set_model_state(server.get_dict_parameters())
            client.compute_model_update(len(loader))
        server.update_model_with_weights([client.get_flat_parameters() for client in clients])

    return run
