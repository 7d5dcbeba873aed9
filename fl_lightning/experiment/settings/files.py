"""YAML files: the user's, and the shipped ones."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from fl_lightning.core.errors import UserError


class _Loader(yaml.SafeLoader):
    """Refuses a key that stands twice, of which PyYAML would keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name = str(key.value)
            line = key.start_mark.line + 1
            if name in lines and name != "<<":
                raise yaml.YAMLError(f"{name} stands in line {lines[name]} and again in {line}")
            lines[name] = line
        return node


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def read_mapping(file: Path) -> dict[Any, Any]:
    try:
        tree = parse_yaml(file.read_bytes(), file)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    if not isinstance(tree, dict):
        raise UserError(f"{file} is empty, or does not map names to values")
    return tree


def config_file(name: str, folder: str = "configs", beside: Path = Path()) -> Path:
    """The file with this path, or the shipped one in `folder` with this name."""
    path = Path(name).expanduser()
    if (beside / path).exists() and not (beside / path).is_dir():
        return beside / path
    shipped = {
        file.name.removesuffix(".yaml"): Path(str(file))
        for file in files(f"fl_lightning.{folder.replace('/', '.')}").iterdir()
        if file.name.endswith(".yaml")
    }
    if path.stem.lower() in shipped and path.parent in (Path(), Path(folder)):
        return shipped[path.stem.lower()]
    raise UserError(f"there is no config {name}; the shipped ones are {', '.join(sorted(shipped))}")
