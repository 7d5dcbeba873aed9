"""A table of figures, as text, CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from fl_lightning.outputs.folders import as_text
from fl_lightning.studies.report.results import CEILING

Best = Literal["min", "max"]

_HEADINGS = {"setting": "Setting", "defense": "Defence", "attack": "Attack", "tuning": "Candidate"}
_LATEX = {"\\": r"\textbackslash{}", "±": r"$\pm$", "−": "$-$", "[": "{[}", "]": "{]}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
_LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "*": "{*}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


@dataclass
class Table:
    """`deviations` and `beside`, which is shown in brackets, have the shape of `values`.

    `best` says which figure of each setting and column LaTeX sets in bold, Oracle's apart.
    """

    name: str
    title: str
    note: str
    values: pd.DataFrame
    deviations: pd.DataFrame | None = None
    beside: pd.DataFrame | None = None
    digits: int = 2
    best: Best | None = None
    beside_name: str = "published"

    def __post_init__(self) -> None:
        self.values = self.values.dropna(axis=1, how="all")

    @property
    def names(self) -> pd.DataFrame:
        """The columns that say what each row is, less any that is blank throughout."""
        names = self.values.index.to_frame(index=False).astype(str).rename(columns=_HEADINGS)
        return names.loc[:, (names != "").any()]

    def _text(self, row: int, column: str) -> str:
        value = self.values[column].iloc[row]
        if pd.isna(value):
            return ""
        whole = pd.api.types.is_integer(value)
        text = f"{value:z.{0 if whole else self.digits}f}".replace("-", "−")
        for frame, form in ((self.deviations, " ± {:.2f}"), (self.beside, " ({:.2f})")):
            if frame is not None and pd.notna(other := frame[column].iloc[row]):
                text += form.format(other)
        return text

    def rows(self) -> list[list[str]]:
        """The header, then the rows."""
        return [[*self.names, *self.values]] + [
            [*names, *(self._text(row, column) for column in self.values)]
            for row, names in enumerate(self.names.to_numpy().tolist())
        ]

    def csv(self) -> str:
        """Plain numbers."""
        parts = [self.values]
        for frame, suffix in (
            (self.deviations, " deviation"),
            (self.beside, f" {self.beside_name}"),
        ):
            if frame is not None:
                parts.append(frame.dropna(axis=1, how="all").add_suffix(suffix))
        numbers = [part.round(4).reset_index(drop=True).rename(columns=as_text) for part in parts]
        whole = pd.concat([self.names.map(as_text), *numbers], axis=1)
        return whole.to_csv(index=False, lineterminator="\n")

    def _escaped(self, escape: Callable[[str], str]) -> pd.DataFrame:
        header, *rows = ([escape(cell) for cell in row] for row in self.rows())
        return pd.DataFrame(rows, columns=header)

    def markdown(self) -> str:
        text = self._escaped(lambda c: re.sub(r"([\\`*_|<>\[\]&~$])", r"\\\1", " ".join(c.split())))
        sides = ["left"] * self.names.shape[1] + ["right"] * self.values.shape[1]
        return text.to_markdown(index=False, disable_numparse=True, colalign=sides) + "\n"

    def latex(self) -> str:
        """A tabular that needs the booktabs package."""
        text = self._escaped(lambda cell: cell.translate(str.maketrans(_LATEX)))
        names = self.names.shape[1]
        if self.best:
            rivals = self.values.round(self.digits).drop(CEILING, level="defense", errors="ignore")
            best = rivals == rivals.groupby("setting", observed=True).transform(self.best)
            bold = best.reindex(self.values.index, fill_value=False).to_numpy()
            figures = text.iloc[:, names:]
            text.iloc[:, names:] = figures.mask(bold, r"\textbf{" + figures + "}")
        return text.to_latex(index=False, column_format="l" * names + "r" * self.values.shape[1])
