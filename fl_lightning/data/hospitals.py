"""The shipped table of four hospitals."""

from pathlib import Path

from fl_lightning.data.samples import DataSplits
from fl_lightning.data.user.csv_files import CSV

FOLDER = Path(__file__).parent / "sample" / "heart"


class Hospitals(CSV):
    """Heart disease in 740 patients (Janosi, Steinbrunn, Pfisterer and Detrano 1988)."""

    public = True

    def __init__(self) -> None:
        super().__init__(client="hospital", categorical=["cp", "restecg"])

    def read(self, root: Path) -> DataSplits:
        return super().read(FOLDER)
