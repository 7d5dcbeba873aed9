from types import SimpleNamespace
from unittest.mock import Mock

from fl_lightning.core import allocator


def test_memory_is_handed_back_only_after_growth(monkeypatch):
    libc = Mock()
    monkeypatch.setattr(allocator, "_LIBC", libc)
    trimmer = allocator.Trimmer()
    trims = []
    for megabytes in (1000, 1030, 1060, 1090, 1200, 1230, 1300):
        used = SimpleNamespace(rss=megabytes * 2**20)
        monkeypatch.setattr("psutil.Process.memory_info", lambda _, used=used: used)
        trimmer()
        trims.append(libc.malloc_trim.call_count)
    assert trims == [0, 0, 0, 1, 1, 1, 2]
