"""A round as others would run it: in plain PyTorch, and in ByzFL."""

from copy import deepcopy

import torch
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.nn.utils import parameters_to_vector
from torchvision import datasets, transforms

from fl_lightning.networks import CNN


def plain_round(width: int, shards: list, device: str):
    """Trains and inverts one client after another, as the paper describes. No evaluation."""
    model = CNN(width).to(device)
    shards = [(inputs.to(device), labels.to(device)) for inputs, labels in shards]

    def run() -> None:
        for inputs, labels in shards:
            client = deepcopy(model)
            optimizer = torch.optim.SGD(client.parameters(), 0.05)
            for batch in torch.randperm(len(labels)).split(64):
                optimizer.zero_grad()
                cross_entropy(client(inputs[batch]), labels[batch]).backward()
                optimizer.step()
            before, after = (parameters_to_vector(m.parameters()).detach() for m in (model, client))
            _invert(client, before - after)

    return run


def _invert(model: torch.nn.Module, target: torch.Tensor) -> None:
    images = target.new_zeros(16, 1, 28, 28).requires_grad_()
    logits = torch.randn(16, 10, device=target.device).requires_grad_()
    optimizer = torch.optim.Adam([images, logits], 0.05)
    for _ in range(30):
        loss = cross_entropy(model(images), logits.softmax(1))
        slopes = torch.autograd.grad(loss, model.parameters(), create_graph=True)
        cosine = cosine_similarity(torch.cat([slope.flatten() for slope in slopes]), target, 0)
        variation = images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()
        optimizer.zero_grad()
        (1 - cosine + 1e-4 * variation).backward(inputs=[images, logits])
        images.grad.sign_()
        optimizer.step()
        images.data.clamp_(-0.81, 2.02)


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
