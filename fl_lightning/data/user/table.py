"""A table file's cells, as text."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO, StringIO
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

from fl_lightning.core.errors import UserError, suggestion

if TYPE_CHECKING:
    import pandas as pd

_DELIMITERS = ",;\t|"
_PREAMBLE = 20  # lines that may stand above the header


def key(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return " ".join(name.lstrip("\ufeff").split()).casefold()


@dataclass(frozen=True)
class Table:
    """`cells` holds stripped text, indexed by the file's row numbers, under each column's `key`.

    `delimiter` is None for a file whose numbers are stored as numbers.
    """

    file: Path
    cells: pd.DataFrame
    delimiter: str | None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls, file: Path, needed: Sequence[str], encoding: str = "utf-8", quotes: bool = True
    ) -> Self:
        """The header is the first row that names `needed[0]`. Blank rows and columns are left out,
        and so is a first column of row names, as pandas and R write it."""
        try:
            rows, delimiter, notes = _read(file, needed[0], encoding, quotes)
        except UserError:
            raise
        except UnicodeError as error:
            raise UserError(
                f"{file} is not {encoding} text; set --data.dataset.encoding, such as to cp1252 "
                "for Excel's CSV or to utf-16 for its Unicode text"
            ) from error
        except Exception as error:  # each format's library has errors of its own
            hint = "; if its quotes are plain text, set --data.dataset.quotes false"
            why = str(error).strip() + hint * ("inside string" in str(error))
            raise UserError(f"cannot read {file}: {why}") from error
        filled = rows.to_numpy() != ""
        rows = rows.loc[filled.any(1), filled.any(0)]
        table = cls(file, rows.iloc[1:].set_axis(map(key, rows.iloc[0]), axis=1), delimiter, notes)
        table._check(needed)
        return table

    def _check(self, needed: Sequence[str]) -> None:
        names = list(self.cells)
        if self.cells.empty:
            raise UserError(f"{self.file} has no rows below its header")
        if doubled := list(self.cells.columns[self.cells.columns.duplicated()]):
            raise UserError(f"{self.file} has two columns named {doubled[0]!r}")
        if "" in names:
            row_names = self.cells.pop("")
            if names[0] or row_names.str.fullmatch(r"-?\d*[.,]\d+").any():
                raise UserError(f"{self.file}: column {names.index('') + 1} has no name")
            self.notes.append(f"Not used: the nameless first column of {self.file.name}.")
        for name in needed:
            if key(name) not in names:
                raise _missing(self.file, name, names)

    def refuse(self, row: int, column: str, why: str) -> NoReturn:
        value = self.cells.at[row, column]
        raise UserError(f"{self.file}, row {row}: {column} is {value!r:.40}, {why}")


def _read(
    file: Path, label: str, encoding: str, quotes: bool
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """The rows from the header on, the delimiter, and what was left out."""
    import pandas as pd  # slow to import
    from fsspec.implementations.local import LocalFileSystem

    delimiter = None
    notes = []
    if file.suffix.lower() == ".parquet":
        stored = pd.read_parquet(file)
        stored = stored.reset_index(drop=not any(stored.index.names)).astype(object)
        rows = pd.DataFrame([stored.columns, *stored.where(stored.notna(), "").to_numpy()])
    elif file.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False)
        first, *others = sheets
        notes = [f"Not used: the sheet {name} of {file.name}." for name in others]
        heads = dict(enumerate(sheets[first].head(_PREAMBLE).to_numpy().astype(str).tolist()))
        rows = sheets[first].iloc[_header(file, label, heads) :].fillna("#N/A")
    else:
        with LocalFileSystem().open(str(file), "r", compression="infer", encoding=encoding) as text:
            rows, delimiter = _read_text(file, text.read().lstrip("\ufeff"), label, quotes)
    cells = {place: [str(cell).strip() for cell in rows[place].to_numpy()] for place in rows}
    return pd.DataFrame(cells, rows.index + 1, dtype=object), delimiter, notes


def _read_text(file: Path, text: str, label: str, quotes: bool) -> tuple[pd.DataFrame, str]:
    import pandas as pd

    lines = list(islice(StringIO(text[: 2**22]), _PREAMBLE + 1))
    heads = {
        (above, delimiter): next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        for delimiter, (above, line) in product(_DELIMITERS, enumerate(lines))
    }
    above, delimiter = _header(file, label, heads)
    below = heads.get((above + 1, delimiter), [])
    if len(below) == len(heads[above, delimiter]) + 1:
        # R names no column for its row names. Others end each row with a delimiter.
        header = lines[above].rstrip("\n")
        text = text.replace(
            header, f'""{delimiter}{header}' if below[-1] else header + delimiter, 1
        )
    rows = pd.read_csv(
        BytesIO(text.encode()),  # a StringIO takes four bytes a letter
        sep=delimiter,
        skiprows=above,
        header=None,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
    )
    return rows.set_axis(rows.index + above), delimiter


def _header[Place](file: Path, name: str, heads: dict[Place, list[str]]) -> Place:
    for place, cells in heads.items():
        if sum(map(bool, cells)) > 1 and key(name) in map(key, cells):
            return place
    raise _missing(file, name, max(heads.values(), key=len, default=[]))


def _missing(file: Path, name: str, names: list[str]) -> UserError:
    if key(name) in map(key, names):
        return UserError(f"{file} has no column besides {name}")
    hint = suggestion(name, names) or f"; it has {', '.join(names) or 'none':.150}"
    return UserError(f"{file} has no column named {name}{hint}")
