"""CSV files, as people and spreadsheets save them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

from fl_lightning.errors import UserError, suggestion

if TYPE_CHECKING:
    import pandas as pd

_DELIMITERS = ",;\t|"
_PREAMBLE = 20  # lines that may stand above the header


def key(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return " ".join(name.split()).casefold()


@dataclass(frozen=True)
class Sheet:
    """`cells` holds stripped text, indexed by the file's row numbers, under each column's `key`."""

    file: Path
    cells: "pd.DataFrame"
    delimiter: str

    @classmethod
    def read(cls, file: Path, needed: Sequence[str]) -> Self:
        """The header is the first row that names `needed[0]`. Blank rows and columns are left out,
        as is a nameless first column that counts the rows."""
        import pandas as pd  # slow to import

        try:
            above, delimiter = _find_header(file, needed[0])
            table = pd.read_csv(
                file,
                sep=delimiter,
                skiprows=above,
                header=None,
                encoding="utf-8-sig",
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except UnicodeDecodeError as error:
            raise UserError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from error
        except (OSError, pd.errors.ParserError, csv.Error) as error:
            raise UserError(f"cannot read {file} as CSV: {str(error).strip()}") from error
        table = pd.DataFrame(
            {place: [cell.strip() for cell in table[place].to_numpy()] for place in table},
            table.index + above + 1,
            dtype=object,
        )
        filled = table.to_numpy() != ""
        table = table.loc[filled.any(1), filled.any(0)]
        sheet = cls(file, table.iloc[1:].set_axis(map(key, table.iloc[0]), axis=1), delimiter)
        sheet._check(needed)
        return sheet

    def _check(self, needed: Sequence[str]) -> None:
        names, count = list(self.cells), len(self.cells)
        if not count:
            raise UserError(f"{self.file} has no rows below its header")
        if doubled := list(self.cells.columns[self.cells.columns.duplicated()]):
            raise UserError(f"{self.file} has two columns named {doubled[0]!r}")
        if "" in names:
            numbering = [[str(row + first) for row in range(count)] for first in (0, 1)]
            if names[0] or self.cells.pop("").tolist() not in numbering:
                raise UserError(f"{self.file}: column {names.index('') + 1} has no name")
        for name in needed:
            if key(name) not in names:
                raise _missing(self.file, name, names)

    def filled(self, name: str) -> list[str]:
        """A column in which no cell may be missing."""
        column = self.cells[key(name)]
        if (blank := column.isin(("", "NaN", "nan", "N/A", "n/a", "#N/A"))).any():
            self.refuse(blank.idxmax(), key(name), "but must not be missing")
        return column.tolist()

    def refuse(self, row: int, column: str, why: str) -> NoReturn:
        value = self.cells.at[row, column]
        raise UserError(f"{self.file}, row {row}: {column} is {value!r:.40}, {why}")


def _find_header(file: Path, name: str) -> tuple[int, str]:
    with file.open(encoding="utf-8-sig") as text:
        lines = list(islice(text, _PREAMBLE))
    rows = {
        (above, delimiter): next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        for (above, line), delimiter in product(enumerate(lines), _DELIMITERS)
    }
    for place, cells in rows.items():
        if sum(map(bool, cells)) > 1 and key(name) in map(key, cells):
            return place
    raise _missing(file, name, max(rows.values(), key=len, default=[]))


def _missing(file: Path, name: str, names: list[str]) -> UserError:
    if key(name) in map(key, names):
        return UserError(f"{file} has no column besides {name}")
    hint = suggestion(name, names) or f"; it has {', '.join(names) or 'none':.150}"
    return UserError(f"{file} has no column named {name}{hint}")
