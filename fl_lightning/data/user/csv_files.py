"""A user's tables of numbers or text."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fl_lightning.core import memory
from fl_lightning.core.errors import UserError
from fl_lightning.data.samples import DataSplits, Samples, strata
from fl_lightning.data.text import Texts, check_text, encode, text_splits, tokens
from fl_lightning.data.user import checks
from fl_lightning.data.user.names import listing
from fl_lightning.data.user.numerals import Decimal, Numbers, numbers
from fl_lightning.data.user.own import OwnData, Split, find_split, visible
from fl_lightning.data.user.table import Table, key

EVERY_COLUMN = "*"
_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet"}


def _keys(names: str | list[str] | None) -> list[str]:
    return [key(name) for name in ([names] if isinstance(names, str) else names or [])]


class CSV(OwnData):
    """`--data.root` is a CSV, Excel or Parquet file, or a folder with `train` and `test` files.

    Args:
        label: The column of classes.
        client: The column that says whose each row is; it takes the place of the partition.
        text: The column of text, if the data is text; by default one named `text`, if any.
        ignore: Columns that are not features, such as an ID.
        categorical: Columns of names; each name becomes a feature of 0 or 1.
        decimal: The decimal mark; by default the one that all numbers fit. Where both do,
            `either` takes the point.
        fill_blanks: Take a missing number for its column's mean in the training split.
        words: For text, the size of the vocabulary.
        length: Words that a text is cut or padded to.
        keep: Columns to take as they are, though they look like IDs or hold `NA`; `*` for all.
        encoding: Of a text file, such as cp1252 or utf-16.
        quotes: False takes quotation marks for plain text.
        train: The training file in the root, if it is not named `train`.
        test: The test file in the root, if it is not named `test`.
    """

    def __init__(
        self,
        label: str = "label",
        client: str | None = None,
        text: str | None = None,
        ignore: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        decimal: Decimal | None = None,
        fill_blanks: bool = False,
        words: int = 20_000,
        length: int = 200,
        keep: str | list[str] | None = None,
        encoding: str = "utf-8",
        quotes: bool = True,
        train: str | None = None,
        test: str | None = None,
        **splitting: Any,
    ) -> None:
        super().__init__(**splitting)
        check_text(words, length)
        self.label = label
        self.client = client
        self.text = text
        self.ignore = _keys(ignore)
        self.categorical = _keys(categorical)
        self.keep = _keys(keep)
        self.decimal = decimal
        self.fill_blanks = fill_blanks
        self.words = words
        self.length = length
        self.encoding = encoding
        self.quotes = quotes
        self.train = train
        self.test = test

    def read(self, root: Path) -> DataSplits:
        files, notes = self._files(root)
        needed = [self.label, *filter(None, [self.text]), *self.categorical]
        first = self._table(files[0], [*needed, *filter(None, [self.client]), *self.ignore])
        no_features = {key(self.label), key(self.client or ""), *self.ignore}
        columns = [name for name in first.cells if name not in no_features]
        text = self.text or ("text" if "text" in set(columns) - set(self.categorical) else None)
        features = [key(text)] if text else columns
        if not features:
            raise UserError(f"{first.file} has no column of features")
        tables = [first, *(self._table(file, needed + features) for file in files[1:])]
        clients = [self._names(first, self.client)] if self.client else []
        for table in tables[1:] if self.client else ():  # the test file need not name its sites
            if (sites := table.cells.get(key(self.client or ""))) is not None and sites.ne(
                ""
            ).all():
                clients.append(sites.tolist())
        split = self.split(root, [self._labels(table) for table in tables], clients)
        splits = (self._of_text if text else self._of_numbers)(tables, features, split)
        notes += [note for table in tables for note in table.notes]
        present = dict.fromkeys(name for table in tables for name in table.cells)
        if unused := [name for name in present if name not in {*no_features, *features}]:
            notes.append(f"Not used: the columns {listing(unused)}.")
        notes = [f"Features: {listing(features, 100)}.", *split.notes, *splits.notes, *notes]
        return split.completed(splits, notes)

    def read_like(self, path: Path, splits: DataSplits) -> Samples:
        steps = splits.preprocessing
        if splits.vocabulary:
            column = key(self.text or "text")
            table = self._table(path, [self.label, column])
            texts = table.cells[column].tolist()
            raw = encode([tokens(t, self.length) for t in texts], splits.vocabulary, self.length)
            return Texts(raw, self.labels_like(path, self._labels(table), splits), texts=texts)
        prefixes = tuple(f"{name}=" for name in self.categorical)
        numeric = [name for name in steps["columns"] if not name.startswith(prefixes)]
        table = self._table(path, [self.label, *numeric, *self.categorical])
        parts = [self._numbers(table, numeric)] if numeric else []
        for name in dict.fromkeys(c.partition("=")[0] for c in steps["columns"][len(numeric) :]):
            levels = [c.partition("=")[2] for c in steps["columns"] if c.startswith(f"{name}=")]
            codes, _ = self.numbered([levels, table.cells[name].tolist()], f"column {name}")
            parts.append((codes[len(levels) :, None] == codes[: len(levels)]).double().numpy())
        raw = torch.from_numpy(np.concatenate(parts, 1))
        return splits.like_train(raw, self.labels_like(path, self._labels(table), splits))

    def _labels(self, table: Table) -> list[Any]:
        if self.task == "classification":
            return self._names(table, self.label)
        checks.require_names(table, key(self.label), kept=False)
        return numbers(table, [key(self.label)], self.decimal)[:, 0].tolist()

    def _files(self, root: Path) -> tuple[list[Path], list[str]]:
        if root.is_file():
            return [root], []
        tables = [f for f in visible(root) if _SUFFIXES & {s.lower() for s in f.suffixes}]
        if not (train := find_split(tables, "train", self.train)):
            raise UserError(f"--data.root {root} is neither a file nor a folder with train.csv")
        files = [train, *filter(None, [find_split(tables, "test", self.test)])]
        unused = [file.name for file in tables if file not in files]
        return files, [f"Not used: {listing(unused)}; see --data.dataset.test."] * bool(unused)

    def _kept(self, column: str) -> bool:
        return bool({key(column), EVERY_COLUMN} & {*self.keep})

    def _table(self, file: Path, needed: list[str]) -> Table:
        table = Table.read(file, needed, self.encoding, self.quotes)
        for column in table.cells if table.delimiter else ():
            if not self._kept(column):
                checks.require_whole_rows(table, key(self.label), column)
        return table

    def _names(self, table: Table, column: str) -> list[str]:
        checks.require_names(table, key(column), self._kept(column))
        return table.cells[key(column)].tolist()

    def _of_text(self, tables: list[Table], features: list[str], split: Split) -> DataSplits:
        texts = [text for table in tables for text in table.cells[features[0]]]
        train, test = (
            ([texts[row] for row in rows.tolist()], split.labels[rows].tolist())
            for rows in (split.train, split.test)
        )
        return text_splits(train, test, split.classes, self.words, self.length)

    def _of_numbers(self, tables: list[Table], features: list[str], split: Split) -> DataSplits:
        columns = [name for name in features if name not in self.categorical]
        parts = [np.concatenate([self._numbers(t, columns) for t in tables])] if columns else []
        notes = self._check_numbers(tables[0], columns, parts[0], split) if columns else []
        for name in (name for name in features if name in self.categorical):
            values = [table.cells[name].tolist() for table in tables]
            codes, levels = self.numbered(values, f"column {name}")
            seen = codes[split.train].unique()
            memory.require(24 * len(codes) * len(seen), f"column {name}", "ignore it")
            parts.append((codes[:, None] == seen).double().numpy())
            columns += [f"{name}={levels[code]}" for code in seen.tolist()]
        splits = DataSplits.of_numbers(*split.of(np.concatenate(parts, 1)), split.classes)
        preprocessing = {"columns": columns} | splits.preprocessing
        return replace(splits, preprocessing=preprocessing, notes=notes)

    def _numbers(self, table: Table, columns: list[str]) -> Numbers:
        values = numbers(table, columns, self.decimal)
        if not self.fill_blanks and len(blanks := np.argwhere(np.isnan(values))):
            why = "not a number; fill it in, or set --data.dataset.fill_blanks true"
            table.refuse(table.cells.index[blanks[0, 0]], columns[blanks[0, 1]], why)
        return values

    def _check_numbers(
        self, table: Table, columns: list[str], values: Numbers, split: Split
    ) -> list[str]:
        """Refuse an ID that gives the label away. Returns notes on other IDs, and on blanks."""
        notes = []
        labels = strata(split.labels[: len(table.cells)]).numpy()
        for name, column in zip(columns, values[: len(labels)].T, strict=True):
            if not self._kept(name) and checks.is_identifier(name, column):
                remedy = "name it in --data.dataset.ignore, or in .keep if it is a feature"
                if checks.tells_label(column, labels):
                    why = f"like an ID whose order gives the label away; {remedy}"
                    table.refuse(table.cells.index[0], name, why)
                notes.append(f"Warning: {name} looks like an ID; {remedy}.")
        if blanks := int(np.isnan(values).sum()):
            notes.append(f"{blanks} blank cells were taken for their columns' means.")
        return notes
