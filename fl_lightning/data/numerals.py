"""A sheet's text as numbers, with either decimal mark."""

from contextlib import suppress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fl_lightning.data.sheet import Sheet

Mark = Literal[".", ","]
Numbers = NDArray[np.float64]

_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_TRUTHS = {"true": "1", "false": "0"}


def _read(sheet: Sheet, column: str, mark: Mark) -> Numbers:
    """NaN for a blank, and infinity for what is not a number with this decimal mark."""
    import pandas as pd  # slow to import

    if mark == ".":
        with suppress(ValueError):  # the usual case, and many times faster
            return sheet.cells[column].to_numpy().astype(np.float64)
    text = sheet.cells[column].str.lower().str.replace("−", "-").replace(_TRUTHS)
    group = rf"[{',' if mark == '.' else '.'}'’\s]"
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?")
    text = text.mask(grouped, text.str.replace(group, "", regex=True))
    text = text.str.translate(str.maketrans(",.", ".,")) if mark == "," else text
    values = np.where(text.isin(_BLANKS), np.nan, np.inf)
    fine = pd.to_numeric(text, errors="coerce").notna().to_numpy()
    values[fine] = text.to_numpy()[fine].astype(np.float64)  # rounds as the usual case does
    return values


def numbers(sheet: Sheet, columns: list[str], mark: Mark | None) -> Numbers:
    """`[rows, columns]`, NaN where blank. Without a `mark` it is the one that all cells fit."""

    def read(mark: Mark) -> Numbers:
        return np.stack([_read(sheet, column, mark) for column in columns], 1)

    def refuse(cells: NDArray[np.bool_], why: str) -> None:
        if cells.any():
            row, column = np.unravel_index(cells.argmax(), cells.shape)
            sheet.refuse(sheet.cells.index[row], columns[column], why)

    values = read(mark or ".")
    commas = any("," in "".join(sheet.cells[column]) for column in columns)
    if mark is None and (commas or sheet.delimiter == ";"):
        other = read(",")
        if not np.isinf(values).any() and not np.isinf(other).any():
            why = "which reads two ways; set --data.dataset.decimal to . or ,"
            refuse(np.nan_to_num(values) != np.nan_to_num(other), why)
        values = min(values, other, key=lambda reading: np.isinf(reading).sum())
    refuse(
        np.isinf(values),
        "not a finite number; if the column holds none, name it in --data.dataset.ignore, "
        ".categorical or .text",
    )
    return values
