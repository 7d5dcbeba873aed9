"""A table of figures, as text, CSV, Markdown and LaTeX. Names stay text in each."""

import re
from dataclasses import dataclass

import pandas as pd

from fl_lightning.outputs.folders import as_text

_HEADINGS = {"setting": "Setting", "defense": "Defence", "attack": "Attack"}
_LATEX = {"\\": r"\textbackslash{}", "±": r"$\pm$", "−": "$-$", "[": "{[}", "]": "{]}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
_LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "*": "{*}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


@dataclass
class Table:
    """`deviations` and `beside`, which is shown in brackets, have the shape of `values`."""

    name: str
    title: str
    note: str
    values: pd.DataFrame
    deviations: pd.DataFrame | None = None
    beside: pd.DataFrame | None = None
    digits: int = 2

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
        for frame, suffix in ((self.deviations, " deviation"), (self.beside, " published")):
            if frame is not None:
                parts.append(frame.dropna(axis=1, how="all").add_suffix(suffix))
        numbers = [part.round(4).reset_index(drop=True).rename(columns=as_text) for part in parts]
        whole = pd.concat([self.names.map(as_text), *numbers], axis=1)
        return whole.to_csv(index=False, lineterminator="\n")

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            escaped = (re.sub(r"([\\`*_|<>\[\]&~$])", r"\\\1", " ".join(c.split())) for c in cells)
            return f"| {' | '.join(escaped)} |\n"

        header, *rows = self.rows()
        rule = ["---"] * self.names.shape[1] + ["---:"] * self.values.shape[1]
        return "".join(map(line, [header, rule, *rows]))

    def latex(self) -> str:
        """A tabular that needs the booktabs package."""
        escapes = str.maketrans(_LATEX)
        header, *rows = (" & ".join(c.translate(escapes) for c in r) + r" \\" for r in self.rows())
        columns = "l" * self.names.shape[1] + "r" * self.values.shape[1]
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
