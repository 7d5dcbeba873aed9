"""TensorBoard's curves and pictures."""

import math
from pathlib import Path

import torch
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard import summary
from torchvision.utils import make_grid

from fl_lightning.federation.record import Record
from fl_lightning.outputs.events import EventFile

_GROUPS = {
    "attack_success_rate": "0_test/attack_success_rate",
    "reward": "agent/reward",
    "actor_loss": "agent/actor_loss",
    "critic_loss": "agent/critic_loss",
}
_SIDES = {False: "honest", True: "malicious"}
_MOST_ROWS = 32
_BINS = 30
_LARGEST_COHORT = 100  # whose clients get curves of their own


class Curves:
    """Of a run that has had so many `rounds`."""

    def __init__(self, folder: Path, rounds: int) -> None:
        self.events = EventFile(folder)
        # Makes TensorBoard forget what a killed run logged after its last checkpoint.
        self.events.add(rounds + 1, session_log=SessionLog(status=SessionLog.START))

    def append(self, record: Record, histograms: bool = False, pictures: bool = False) -> None:
        cues = _cues_by_group(record)
        summaries = [_scalars(record, cues)]
        if histograms:
            summaries += [_histogram(f"cue_histograms/{tag}", own) for tag, own in cues.items()]
        if pictures:
            summaries += _reconstructions(record)
        for contents in summaries:
            self.events.add(record.round, summary=contents)
        self.events.flush()


def _by_client(record: Record) -> dict[str, float]:
    series = {"client_weights": record.weights, "client_scores": record.cues.get("score")}
    return {
        f"{group}/{name}": value
        for group, values in series.items()
        if values and len(values) <= _LARGEST_COHORT
        for name, value in zip(record.names, values, strict=True)
    }


def _cues_by_group(record: Record) -> dict[str, list[float]]:
    groups: dict[str, list[float]] = {}
    for name, cue in record.cues.items():
        for value, malicious in zip(cue, record.malicious, strict=True):
            if math.isfinite(value):
                groups.setdefault(f"{name}/{_SIDES[malicious]}", []).append(value)
    return groups


def _histogram(tag: str, values: list[float]) -> Summary:
    """Equal values get one bin. NumPy cannot spread many around a huge value."""
    points = torch.tensor(values).nan_to_num()
    low, high = (end.item() for end in points.aminmax())
    return summary.histogram(tag, points, _BINS if low < high else [low, high])


def _tag(name: str, record: Record) -> str:
    split, _, metric = name.partition("_")
    if split in ("test", "val"):
        return f"0_{split}/{metric}"
    return _GROUPS.get(name, name if "/" in name or name in record.logged else f"defense/{name}")


def _scalars(record: Record, cues: dict[str, list[float]]) -> Summary:
    scalars = {_tag(name, record): value for name, value in record.metrics().items()}
    scalars |= {f"seconds/{phase}": seconds for phase, seconds in record.seconds.items()}
    scalars |= {f"cues/{tag}": sum(values) / len(values) for tag, values in cues.items()}
    scalars |= _by_client(record)
    return Summary(value=[Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items()])


def _reconstructions(record: Record) -> list[Summary]:
    if record.images is None:
        return []
    malicious = torch.tensor(record.malicious)[~torch.tensor(record.dropped)]
    groups = {side: record.images.cpu()[malicious == bad] for bad, side in _SIDES.items()}
    return [
        summary.image(f"reconstructions/{side}", _grid(images[:_MOST_ROWS]), dataformats="CHW")
        for side, images in groups.items()
        if len(images)
    ]


def _grid(images: Tensor) -> Tensor:
    """A row for each client, each picture stretched to full contrast."""
    images = images if images.shape[2] == 3 else images.mean(2, keepdim=True)
    return make_grid(images.flatten(0, 1), images.shape[1], normalize=True, scale_each=True)
