"""`metrics.csv` and `clients.csv`."""

import math
from pathlib import Path

from fl_lightning.federation.record import Record
from fl_lightning.outputs import folders
from fl_lightning.outputs.folders import as_text
from fl_lightning.outputs.table import Row, Table


class RoundTables:
    """They begin with the first `rounds` rounds that the run wrote in the folder `source`."""

    def __init__(self, folder: Path, source: Path | None, rounds: int) -> None:
        def table(name: str) -> Table:
            earlier = source / name if source and folders.written_by_a_run(source / name) else None
            return Table(folder / name, earlier, rounds)

        self.metrics = table(folders.METRICS)
        self.clients = table(folders.CLIENTS)

    def append(self, record: Record) -> None:
        metrics = {as_text(name): _short(value) for name, value in record.metrics().items()}
        self.metrics.append([{"round": record.round, **metrics}])
        self.clients.append([_client_row(record, i) for i in range(len(record.clients))])


def _client_row(record: Record, i: int) -> Row:
    weight = record.weights[i] if record.weights else 0 if record.dropped[i] else math.nan
    return {
        "round": record.round,
        "client": record.clients[i],
        "name": as_text(record.names[i]),
        "malicious": int(record.malicious[i]),
        "weight": None if math.isnan(weight) else _short(weight),
        "samples": record.sizes[i],
        "reason": as_text(record.reason(i)),
        **{name: _short(cue[i]) for name, cue in record.cues.items() if not math.isnan(cue[i])},
    }


def _short(value: float) -> str:
    return f"{value:z.7g}"
