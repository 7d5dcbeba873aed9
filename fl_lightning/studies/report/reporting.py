"""Writes a study's report."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, FileSystemLoader

from fl_lightning.core import storage
from fl_lightning.core.errors import UserError
from fl_lightning.studies.report import plots
from fl_lightning.studies.report.client_plots import client_plots
from fl_lightning.studies.report.overview import Overview
from fl_lightning.studies.report.results import Results
from fl_lightning.studies.report.tables import tables

_DPI = 130
_MARK = b"#worst-case tbody"  # in the style of every version's page


def _plots(results: Results) -> Iterator[plots.Plot]:
    if results.runs["accuracy"].notna().any():
        yield plots.heat_map(results)
        yield from plots.curves(results)
        yield from plots.trends(results)
    yield from client_plots(results)


def _save(plot: plots.Plot, folder: Path) -> dict[str, Any]:
    """Write the plot's files, and return what the page shows of it."""
    png = io.BytesIO()
    plot.figure.savefig(png, format="png", dpi=_DPI)
    with storage.replacing(folder / f"{plot.name}.png") as file:
        file.write(png.getvalue())
    plot.figure.set_layout_engine("none")  # it is laid out, which is most of the work
    with storage.replacing(folder / f"{plot.name}.pdf") as file:
        plot.figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    picture = base64.b64encode(png.getvalue()).decode()
    width = round(100 * plot.figure.get_figwidth())
    return {
        "name": plot.name,
        "title": plot.title,
        "note": plot.note,
        "png": picture,
        "width": width,
    }


def report(folder: str | Path) -> tuple[Path, list[str]]:
    """Write `report.html` for a study or a run, and its tables and plots under `report/`.

    Returns the page, and the warnings that it opens with.
    """
    folder = Path(folder)
    results = Results.read(folder)
    files = folder / "report"
    page_file = folder / "report.html"
    if page_file.exists() and _MARK not in page_file.read_bytes():
        raise UserError(f"{page_file} is not a report of this package; move it away")
    overview = Overview.read(results.runs.to_dict("records")[0]) if results.one_run else None
    own_tables = list(overview.tables()) if overview else []
    made = [] if results.runs.empty else list(tables(results))
    for table in own_tables + made:
        for suffix, text in (("csv", table.csv), ("md", table.markdown), ("tex", table.latex)):
            storage.write_text(files / f"{table.name}.{suffix}", text())
    with matplotlib.rc_context(plots.STYLE):
        own_plots = [_save(plot, files) for plot in overview.plots()] if overview else []
        drawn = [_save(plot, files) for plot in _plots(results)] if made else []
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = pages.get_template("run.html.jinja" if overview else "study.html.jinja").render(
        results=results,
        runs=results.runs.to_dict("records"),
        tables=made,
        plots=drawn,
        overview=overview,
        own_tables=own_tables,
        own_plots=own_plots,
    )
    storage.write_text(page_file, page)
    return page_file, results.alarms
