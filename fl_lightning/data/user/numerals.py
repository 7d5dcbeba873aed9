"""A table's text as numbers."""

from contextlib import suppress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fl_lightning.data.user.table import Table

Mark = Literal[".", ","]
Decimal = Literal[".", ",", "either"]
Numbers = NDArray[np.float64]

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_NO_NUMBER = (*MISSING, "none", "-")
_TRUTHS = {"true": "1", "false": "0"}


def _read(table: Table, column: str, mark: Mark) -> Numbers:
    """NaN for a blank, and infinity for what is not a number with this decimal mark."""
    cells = table.cells[column]
    if mark == "." and "_" not in "".join(cells):  # Python takes 2024_1 for a number
        with suppress(ValueError):  # the usual case, and many times faster
            return cells.to_numpy().astype(np.float64)
    text = cells.str.lower().str.replace("−", "-").replace(_TRUTHS)
    group = rf"[{',' if mark == '.' else '.'}'’\s]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    fine = text.str.fullmatch(rf"[-+]?(?=[{mark}]?\d){whole}([{mark}]\d*)?(e[-+]?\d+)?").to_numpy()
    values = np.where(text.isin(_NO_NUMBER), np.nan, np.inf)
    values[fine] = text[fine].str.replace(group, "", regex=True).str.replace(mark, ".").to_numpy()
    return values


def numbers(table: Table, columns: list[str], mark: Decimal | None) -> Numbers:
    """`[rows, columns]`, NaN where blank. Without a `mark` it is the one that all cells fit.

    Where both fit, `either` takes the point.
    """

    def read(mark: Mark) -> Numbers:
        return np.stack([_read(table, column, mark) for column in columns], 1)

    def refuse(cells: NDArray[np.bool_], why: str) -> None:
        if cells.any():
            row, column = np.unravel_index(cells.argmax(), cells.shape)
            table.refuse(table.cells.index[row], columns[column], why)

    values = read("," if mark == "," and table.delimiter else ".")
    commas = any("," in "".join(table.cells[column]) for column in columns)
    if mark in (None, "either") and (commas or table.delimiter not in (",", None)):
        other = read(",")
        if mark is None and not np.isinf(values).any() and not np.isinf(other).any():
            why = "which reads two ways; set --data.dataset.decimal to . or ,"
            refuse(np.nan_to_num(values) != np.nan_to_num(other), why)
        values = min(values, other, key=lambda reading: np.isinf(reading).sum())
    refuse(
        np.isinf(values),
        "not a finite number; if the column holds none, name it in --data.dataset.ignore, "
        ".categorical or .text",
    )
    return values
