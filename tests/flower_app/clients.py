"""Flower clients of unequal size that train a linear classifier with Adam. Flower starts a process
for each message, so they import NumPy alone."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()
SIZES = (320, 1280, 160)


def samples(seed, count):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    return (2.5 * np.eye(3, 20)[labels] + rng.normal(size=(count, 20))).astype("f4"), labels


def trained(model, inputs, labels):
    """The last column of `model` is the bias."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    mean = square = 0
    for step, rows in enumerate(np.arange(len(labels)).reshape(-1, 32), 1):
        odds = np.exp(inputs[rows] @ model.T)
        gradient = (odds / odds.sum(1, keepdims=True) - np.eye(3)[labels[rows]]).T @ inputs[rows]
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        model = model - 0.01 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
    return model


@app.train()
def train(message, context):
    part, arrays = context.node_config["partition-id"], message.content["arrays"]
    start = np.column_stack([arrays["weight"].numpy(), arrays["bias"].numpy()])
    update = trained(start, *samples(part, SIZES[part])) - start
    model = (start + (update if part else -20 * update)).astype("f4")
    content = {
        "arrays": ArrayRecord({"weight": Array(model[:, :-1]), "bias": Array(model[:, -1])}),
        "metrics": MetricRecord({"num-examples": SIZES[part]}),
    }
    return Message(RecordDict(content), reply_to=message)
