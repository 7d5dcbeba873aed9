"""CSV files, as people and spreadsheets save them."""

import csv
from collections.abc import Sequence
from pathlib import Path

from fl_lightning.errors import UserError


def read_columns(file: Path, names: Sequence[str]) -> list[list[str]]:
    """The named columns, as stripped text. Headers match in any case; blank rows are skipped."""
    import pandas as pd  # slow to import

    try:
        table = pd.read_csv(
            file,
            sep=None,
            engine="python",
            encoding="utf-8-sig",
            dtype=str,
            header=None,
            na_filter=False,
        )
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from error
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"cannot read {file} as CSV: {error}") from error
    table = table.fillna("").map(str.strip)
    table = table[(table != "").any(axis=1)]
    if len(table) < 2:
        raise UserError(f"{file} has no rows below its header")
    header = [cell.lower() for cell in table.iloc[0]]
    for name in names:
        if header.count(name.lower()) != 1:
            raise UserError(f"{file} must have one column named {name}; its header is {header}")
    return [table.iloc[1:, header.index(name.lower())].tolist() for name in names]
