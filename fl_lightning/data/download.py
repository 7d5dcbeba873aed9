"""Downloads that resume, and are checked."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from tqdm import tqdm

from fl_lightning.core.errors import UserError

PATIENCE = (5, 60)  # seconds for a connection, and for a pause in the data
_BLOCK = 2**16


@dataclass(frozen=True)
class Download:
    """A file, the addresses that have it, and what a user without a network can do."""

    file: Path
    addresses: Sequence[str]
    md5: str
    remedy: str

    def fetch(self) -> Path:
        """A file that is there is taken as it is. One that was cut short goes on from there."""
        failures = []
        for address in self.addresses:
            if self.file.is_file():
                break
            try:
                self._fetch_from(address)
            except OSError as error:  # as are those of requests
                why = str(error) if type(error) in (OSError, requests.HTTPError) else None
                failures.append(f"{address} ({why or error.strerror or type(error).__name__})")
        if not self.file.is_file():
            raise UserError(
                f"{self.file.name} could not be downloaded from {' or '.join(failures)}. Try "
                f"again to resume. {self.remedy}, or set --data.root.\nFor a run that needs no "
                "download: python -m fl_lightning fit --config quickstart"
            )
        return self.file

    def _fetch_from(self, address: str) -> None:
        partial = self.file.with_name(self.file.name + ".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        while True:
            before = partial.stat().st_size
            try:
                self._append(address, partial)
                break
            except requests.RequestException:
                if partial.stat().st_size <= before:
                    raise
        with partial.open("rb") as file:
            digest = hashlib.file_digest(file, "md5").hexdigest()
        if digest != self.md5:
            partial.unlink()
            raise OSError("its checksum is wrong")
        partial.replace(self.file)

    def _append(self, address: str, partial: Path) -> None:
        have = partial.stat().st_size
        headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
        with requests.get(address, headers=headers, stream=True, timeout=PATIENCE) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # nothing is missing
            response.raise_for_status()
            have *= response.status_code == HTTPStatus.PARTIAL_CONTENT
            total = have + int(response.headers.get("Content-Length", 0))
            print(f"Downloading {address} ({total / 1e6:.1f} MB) to {self.file.parent}")
            bar = tqdm(desc=self.file.name, total=total, initial=have, unit="B", unit_scale=True)
            with bar, partial.open("ab" if have else "wb") as file:
                for block in response.iter_content(_BLOCK):
                    bar.update(file.write(block))
