"""A user's CSV files of numbers or text."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fl_lightning import memory
from fl_lightning.data.numerals import Mark, Numbers, numbers
from fl_lightning.data.own import OwnData, Split, numbered
from fl_lightning.data.samples import Corpus
from fl_lightning.data.sheet import Sheet, key
from fl_lightning.data.text import check_text, text_corpus
from fl_lightning.errors import UserError


class CSV(OwnData):
    """`--data.root` is a CSV file, or a folder with `train.csv` and perhaps `test.csv`.

    Args:
        label: The column of classes.
        client: The column that says whose each row is; it takes the place of the partition.
        text: The column of text, if the data is text; by default one named `text`, if any.
        ignore: Columns that are not features, such as an ID.
        categorical: Columns of names; each name becomes a feature of 0 or 1.
        decimal: The decimal mark; by default the one that all numbers fit.
        fill_blanks: Take a missing number for its column's mean in the training split.
        words: For text, the size of the vocabulary.
        length: Words that a text is cut or padded to.
    """

    def __init__(
        self,
        label: str = "label",
        client: str | None = None,
        text: str | None = None,
        ignore: str | list[str] | None = None,
        categorical: str | list[str] | None = None,
        decimal: Mark | None = None,
        fill_blanks: bool = False,
        words: int = 20_000,
        length: int = 200,
        **splitting: Any,
    ) -> None:
        super().__init__(**splitting)
        check_text(words, length)
        self.label, self.client, self.text = label, client, text
        self.ignore, self.categorical = (
            [key(name) for name in ([names] if isinstance(names, str) else names or [])]
            for names in (ignore, categorical)
        )
        self.decimal, self.fill_blanks, self.words, self.length = (
            decimal,
            fill_blanks,
            words,
            length,
        )

    def read(self, root: Path) -> Corpus:
        files = [root] if root.is_file() else [root / "train.csv", root / "test.csv"]
        if not files[0].is_file():
            raise UserError(f"--data.root {root} is neither a file nor a folder with train.csv")
        needed = [self.label, *filter(None, [self.text]), *self.categorical]
        first = Sheet.read(files[0], [*needed, *filter(None, [self.client]), *self.ignore])
        unused = {key(self.label), key(self.client or ""), *self.ignore}
        features = [name for name in first.cells if name not in unused]
        text = self.text or ("text" if "text" in set(features) - set(self.categorical) else None)
        features = [key(text)] if text else features
        if not features:
            raise UserError(f"{first.file} has no column of features")
        sheets = [first, *(Sheet.read(f, needed + features) for f in files[1:] if f.is_file())]
        split = self.split(
            root,
            [name for sheet in sheets for name in sheet.filled(self.label)],
            sum(len(sheet.cells) for sheet in sheets[1:]),
            first.filled(self.client) if self.client else None,
        )
        corpus = (self._of_text if text else self._of_numbers)(sheets, features, split)
        return replace(corpus, owners=split.owners)

    def _of_text(self, sheets: list[Sheet], features: list[str], split: Split) -> Corpus:
        texts = [text for sheet in sheets for text in sheet.cells[features[0]]]
        train, test = (
            ([texts[row] for row in rows.tolist()], split.labels[rows].tolist())
            for rows in (split.train, split.test)
        )
        return text_corpus(train, test, split.classes, self.words, self.length)

    def _of_numbers(self, sheets: list[Sheet], features: list[str], split: Split) -> Corpus:
        columns = [name for name in features if name not in self.categorical]
        parts = [np.concatenate([self._numbers(s, columns) for s in sheets])] if columns else []
        for name in (name for name in features if name in self.categorical):
            values = [value for sheet in sheets for value in sheet.cells[name]]
            codes, levels = numbered(values, f"column {name}", self.match_case)
            seen = codes[split.train].unique()
            memory.require(24 * len(codes) * len(seen), f"column {name}", "ignore it")
            parts.append((codes[:, None] == seen).double().numpy())
            columns += [f"{name}={levels[code]}" for code in seen.tolist()]
        corpus = Corpus.of_numbers(*split.of(np.concatenate(parts, 1)), split.classes)
        return replace(corpus, preprocessing={"columns": columns} | corpus.preprocessing)

    def _numbers(self, sheet: Sheet, columns: list[str]) -> Numbers:
        values = numbers(sheet, columns, self.decimal)
        if not self.fill_blanks and len(blanks := np.argwhere(np.isnan(values))):
            why = "not a number; fill it in, or set --data.dataset.fill_blanks true"
            sheet.refuse(sheet.cells.index[blanks[0, 0]], columns[blanks[0, 1]], why)
        return values
