"""What a table may hold that was read correctly and is still not what its owner meant."""

import re

import numpy as np
from numpy.typing import NDArray

from fl_lightning.data.user.numerals import MISSING, Numbers
from fl_lightning.data.user.table import Table, key

_KEEP = "or name the column in --data.dataset.keep"
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_FEWEST_IDS = 20
_LEAK = 4  # standard deviations by which neighbours share a label more often than by chance


def require_names(table: Table, column: str, kept: bool) -> None:
    """Each cell of a label or client column must name something. `kept` allows any text."""
    cells = table.cells[column]
    distinct = cells.unique()
    missing = [v for v in distinct if not v or (not kept and v.lower() in MISSING)]
    if missing:
        why = "but must not be missing; remove the row" + f", {_KEEP}" * bool(missing[0])
        table.refuse(cells.eq(missing[0]).idxmax(), column, why)
    if kept:
        return
    for header in (v for v in distinct if key(v) == column):
        table.refuse(
            cells.eq(header).idxmax(), column, f"as in a second header; remove it, {_KEEP}"
        )
    if cells.iloc[-1].lower() in _TOTALS and cells.eq(cells.iloc[-1]).sum() == 1:
        table.refuse(cells.index[-1], column, f"as in a row of totals; remove it, {_KEEP}")


def require_whole_rows(table: Table, label: str, column: str) -> None:
    """A stray quote makes one cell of all the rows up to the next quote."""
    cells = table.cells[column]
    names = list(table.cells)
    place = names.index(label)
    place -= len(names) * (place > names.index(column))  # from the end that the text cannot shift
    labels = set(table.cells[label])
    for row, text in cells[["\n" in text for text in cells]].items():
        lines = [line.split(table.delimiter) for line in text.splitlines()]
        rows = sum(
            len(line) > abs(place) + (place >= 0) and line[place] in labels for line in lines
        )
        if 2 * rows >= len(lines):
            why = f"with {rows} more rows in its quotes; set --data.dataset.quotes false, {_KEEP}"
            table.refuse(row, column, why)


def is_identifier(name: str, values: Numbers) -> bool:
    """Whole numbers that are named as IDs, or that count the rows."""
    distinct = len(np.unique(values))
    if distinct < _FEWEST_IDS or (values % 1 != 0).any():
        return False
    counts_rows = (np.diff(values) > 0).all() or (np.diff(values) < 0).all()
    counts_rows |= distinct == len(values) and np.ptp(values) < 2 * distinct
    return bool(counts_rows or re.search(r"(^|[\W_])(id|index)$", name))


def tells_label(values: Numbers, labels: NDArray[np.int64]) -> bool:
    """Whether neighbouring values share a label more often than chance has it."""
    ordered = labels[values.argsort(kind="stable")]
    chance = np.square(np.bincount(labels) / len(labels)).sum()
    excess = (ordered[1:] == ordered[:-1]).mean() - chance
    # For a rare class the spread is far below the binomial one, so a near-perfect order counts too.
    significant = excess > _LEAK * np.sqrt(chance * (1 - chance) / len(labels))
    return bool(significant or excess > (1 - chance) / 2)
