"""A CSV file that grows by rounds."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError

Row = Mapping[str, object]


class Table:
    """Rows with a `round` column. A column is added when a row first has it."""

    def __init__(self, path: Path, earlier: Path | None = None, rounds: int = 0) -> None:
        """Start with the rows of the file `earlier` up to round `rounds`."""
        self.path = path
        self.columns = ["round"]
        self._rewrite([row for row in _read(earlier) if int(row["round"]) <= rounds])

    def append(self, rows: list[Row]) -> None:
        if any(key not in self.columns for row in rows for key in row):
            self._rewrite([*_read(self.path), *rows])
            return
        try:
            with self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns, lineterminator="\n").writerows(rows)
        except OSError as error:
            raise UserError(f"cannot write {self.path}: {error}") from error

    def _rewrite(self, rows: Sequence[Row]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *(key for row in rows for key in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        storage.write_text(self.path, text.getvalue())


def _read(path: Path | None) -> list[dict[str, str]]:
    """The rows, less a last one that a crash cut short."""
    if path is None or not path.is_file():
        return []
    reader = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")))
    return [row for row in reader if None not in row.values() and row["round"]]
