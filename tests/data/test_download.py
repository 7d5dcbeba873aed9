"""Downloads, from a server on loopback."""

import gzip
import hashlib
import io
import threading
import time
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torchvision

from fl_lightning import UserError
from fl_lightning.data import EMNIST, IMDB, download
from fl_lightning.data.download import Download

CONTENTS = bytes(range(256)) * 1024


class Handler(BaseHTTPRequestHandler):
    """Each answer follows the next of `server.script`: the bytes to send, and then a pause."""

    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"][6:-1]) * server.ranges
        server.starts.append(start)
        most, pause = server.script.pop(0) if server.script else (None, 0)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(server.contents) - start))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(server.contents[start:][:most])
            time.sleep(pause)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.contents, server.ranges, server.script, server.starts = CONTENTS, True, [], []
        server.address = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def fetch(server, folder):
    md5 = hashlib.md5(CONTENTS).hexdigest()
    return Download(folder / "file", [server.address], md5, "Put it there").fetch().read_bytes()


def test_it_goes_on_after_a_cut_and_a_stall(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(download, "PATIENCE", (5, 0.2))
    server.script = [(2**16, 0), (2**17, 1)]
    assert fetch(server, tmp_path) == CONTENTS
    assert server.starts == [0, 2**16, 3 * 2**16]
    assert f"{server.address} (0.3 MB)" in capsys.readouterr().out
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(("ranges", "start"), [(True, 2**16), (False, 0)])
def test_the_next_call_resumes_what_failed(server, tmp_path, ranges, start):
    server.script = [(2**16, 0), (0, 0)]
    with pytest.raises(UserError, match=f"{server.address}.*Put it there"):
        fetch(server, tmp_path)
    server.ranges = ranges
    assert fetch(server, tmp_path) == CONTENTS
    assert server.starts[-1] == start


def test_a_file_that_is_not_the_published_one_is_not_kept(server, tmp_path, monkeypatch):
    monkeypatch.setattr(IMDB, "url", server.address)
    with pytest.raises(UserError, match="checksum"):
        IMDB().download(tmp_path)
    assert IMDB().needs_download(tmp_path)
    assert not list((tmp_path / "imdb").iterdir())


def test_of_emnists_archive_only_the_split_is_unpacked(server, tmp_path, monkeypatch):
    wanted = EMNIST().files(tmp_path)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for file in wanted + EMNIST("letters").files(tmp_path):
            members.writestr(f"gzip/{file.name}.gz", gzip.compress(file.name.encode()))
    server.contents = archive.getvalue()
    monkeypatch.setattr(torchvision.datasets.EMNIST, "url", server.address)
    monkeypatch.setattr(
        torchvision.datasets.EMNIST, "md5", hashlib.md5(server.contents).hexdigest()
    )
    EMNIST().download(tmp_path)
    assert [file.read_text() for file in wanted] == [file.name for file in wanted]
    assert len(list(wanted[0].parent.iterdir())) == 5
    EMNIST("letters").download(tmp_path)
    assert len(server.starts) == 1
