"""A study's YAML file, and the cells that it stands for."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

from fl_lightning.core.errors import UserError, suggestion
from fl_lightning.core.migration import Tree
from fl_lightning.experiment.settings import Options, options_from_mapping
from fl_lightning.experiment.settings.files import config_file, read_mapping
from fl_lightning.experiment.settings.parser import own_class_name

MOST_CELLS = 100_000
_KINDS = {
    "title": str,
    "base": str | list,
    "settings": dict,
    "axes": dict | list,
    "seeds": int | list,
    "published": dict | str,
    "start": dict,
}
_SET_BY_THE_SWEEP = ("seed_everything", "out", "ckpt_path")
TUNING = "tuning"  # the label of a defence's candidate settings
CONTEST = ("defense", "attack", TUNING)  # the labels that are no part of a cell's setting


@dataclass(frozen=True)
class Cell:
    """One run: its levels, its seed, `fit`'s options, and the run that it starts from."""

    labels: dict[str, str]
    seed: int
    options: Options
    start: Cell | None = None

    @property
    def name(self) -> str:
        """Its folder's name. Labels that do not fit into one are told apart by a hash."""
        exact = "_".join(self.labels.values())
        safe = re.sub(r"[^\w.+-]+", "-", exact, flags=re.ASCII).strip("-.")[:120]
        mark = "" if safe == exact else hashlib.sha256(exact.encode()).hexdigest()[:4]
        return "_".join(filter(None, (safe, mark, f"seed{self.seed}")))


@dataclass(frozen=True)
class Study:
    """`published` holds accuracies from elsewhere, by setting, defence and attack."""

    title: str
    cells: list[Cell]
    published: dict[str, dict[str, dict[str, float]]]

    @classmethod
    def read(cls, name: str, options: Options, seeds: list[int] | None = None) -> Self:
        """From a file or a shipped study's name. `options` go last in every cell."""
        file = config_file(name, "configs/studies")
        tree = _load(file)
        seeds = seeds or _listed(tree.get("seeds", 0))
        if not seeds or any(type(seed) is not int for seed in seeds):
            raise UserError(f"{file}: seeds must be whole numbers, such as [0, 1, 2]")
        cells: dict[str, Cell] = {}
        for seed, grid in product(seeds, _listed(tree.get("axes", {}))):
            for labels, layers in _points(file, grid):
                given = [*_options(file, tree, layers), *options, ("seed_everything", seed)]
                start = _start(file, tree, labels, layers, options, seed)
                cell = Cell(labels, seed, given, start)
                if cells.setdefault(cell.name.lower(), cell) != cell:
                    raise UserError(f"{file}: two different cells are both named {cell.name}")
                if len(cells) > MOST_CELLS:
                    raise UserError(f"{file} has more than {MOST_CELLS:,} cells")
        return cls(tree.get("title", file.stem), list(cells.values()), _published(file, tree))

    def select(self, filters: list[str]) -> list[Cell]:
        """The cells that pass each `axis=level,level`. One that lacks the axis passes."""
        cells = self.cells
        for axis, _, levels in (text.partition("=") for text in filters):
            known = {cell.labels[axis] for cell in self.cells if axis in cell.labels}
            for level in (wanted := levels.split(",")):
                if level not in known:
                    raise UserError(
                        f"--only: the study has no {axis} {level!r}{suggestion(level, known)}"
                    )
            cells = [cell for cell in cells if cell.labels.get(axis, wanted[0]) in wanted]
        return cells


def _load(file: Path) -> dict[str, Any]:
    tree = {str(key).lower(): value for key, value in read_mapping(file).items()}
    for key, value in tree.items():
        if key not in _KINDS:
            hint = suggestion(key, _KINDS) or f"; a study has {', '.join(_KINDS)}"
            raise UserError(f"{file}: unknown key {key}{hint}")
        if value is not None and not isinstance(value, _KINDS[key]):
            raise UserError(f"{file}: {key} cannot be {value!r:.60}")
    return {key: value for key, value in tree.items() if value is not None}


def _published(file: Path, tree: dict[str, Any]) -> dict[str, dict[str, dict[str, float]]]:
    if isinstance(other := tree.get("published"), str):
        tree = _load(config_file(other, "configs/studies", file.parent))
    try:
        return {
            str(setting): {
                str(defense): {label(attack): float(value) for attack, value in row.items()}
                for defense, row in table.items()
            }
            for setting, table in tree.get("published", {}).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"{file}: published must map setting, defence, attack to a number"
        ) from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def label(value: Any) -> str:
    """What a value is called in tables and folder names."""
    if isinstance(value, dict):
        parts = [label(v) if k == "class_path" else f"{k} {label(v)}" for k, v in value.items()]
        return " ".join(parts).replace("init_args ", "")
    if isinstance(value, list):
        return "+".join(map(label, value)) or "none"
    return "none" if value is None else str(value)


def _levels(file: Path, axis: str, values: Any) -> dict[str, dict[str, Any]]:
    """A list holds values of the option that the axis is named for; a mapping names its levels."""
    if not isinstance(values, dict):
        levels = {label(own_class_name(axis, value)): {axis: value} for value in _listed(values)}
    else:
        levels = {
            label(name): value if isinstance(value, dict) else {axis: value}
            for name, value in values.items()
        }
    if not levels:
        raise UserError(f"{file}: axis {axis} has no level")
    return levels


def _points(file: Path, grid: Any) -> Iterator[tuple[dict[str, str], dict[str, Tree]]]:
    """Each cell's level on each axis, and what those levels set."""
    if not isinstance(grid, dict):
        raise UserError(f"{file}: axes must map each name to its levels, not be {grid!r:.60}")
    axes = {str(axis): _levels(file, str(axis), values) for axis, values in grid.items()}
    for point in product(*axes.values()):
        labels = dict(zip(axes, point, strict=True))
        layers = {axis: dict(axes[axis][level]) for axis, level in labels.items()}
        tuned = layers.get("defense", {}).pop("tune", None)
        if tuned is None:
            yield labels, layers
            continue
        if not (isinstance(tuned, dict) and tuned and all(map(_listed, tuned.values()))):
            raise UserError(
                f"{file}: tune must map options to lists of values, not be {tuned!r:.60}"
            )
        for values in product(*map(_listed, tuned.values())):
            candidate = dict(zip(tuned, values, strict=True))
            name = " ".join(
                f"{k.removeprefix('defense.')} {label(v)}" for k, v in candidate.items()
            )
            yield labels | {TUNING: name}, layers | {TUNING: candidate}


def _options(file: Path, tree: Tree, by_axis: dict[str, Tree]) -> Options:
    layers = [tree.get("settings", {}), *by_axis.values()]
    settings = {"threads": 1} | {str(k): v for layer in layers for k, v in layer.items()}
    if taken := [key for key in _SET_BY_THE_SWEEP if key in settings]:
        raise UserError(f"{file}: the sweep sets {taken[0]}; use `seeds` and --out")
    configs = _listed(tree.get("base", [])) + [
        name for layer in layers for name in _listed(layer.get("config", []))
    ]
    found = [config_file(str(name), beside=file.absolute().parent) for name in configs]
    return options_from_mapping(settings | {"config": found})


def _start(
    file: Path,
    tree: Tree,
    labels: dict[str, str],
    layers: dict[str, Tree],
    options: Options,
    seed: int,
) -> Cell | None:
    """The clean run that all cells of one setting and seed start from."""
    if "start" not in tree:
        return None
    setting = {axis: level for axis, level in labels.items() if axis not in CONTEST}
    shared = [*_options(file, tree, {axis: layers[axis] for axis in setting}), *options]
    shared = [option for option in shared if option[0].partition(".")[0] not in CONTEST]
    own = options_from_mapping({"defense": "FedAvg", "attack": None} | tree["start"])
    return Cell(setting, seed, [*shared, *own, ("seed_everything", seed)])
