import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pytest

from pipelines.base.errors import UserError
from pipelines.data.datasets import PUBLIC_SETS, PublicSet, find_data


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder, and its URL on loopback."""
    monkeypatch.setenv("GEOSWIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GEOSWIFT_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "train.txt").write_text("a r b")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_a_public_set_is_downloaded_and_unpacked_once(served, monkeypatch, packing):
    folder, url = served
    archive = Path(shutil.make_archive(folder / "set", packing, folder, "inner"))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setitem(PUBLIC_SETS, "small", PublicSet({f"{url}/{archive.name}": digest}, unpack="inner"))
    found = find_data("Small")
    archive.unlink()
    assert find_data("small") == found
    assert Path(found.path, "train.txt").read_text() == "a r b"


def test_a_wrong_checksum_is_refused_and_nothing_is_kept(served, monkeypatch):
    folder, url = served
    monkeypatch.setitem(PUBLIC_SETS, "small", PublicSet({f"{url}/inner/train.txt": "0" * 64}))
    with pytest.raises(UserError, match=r"put its files in \$GEOSWIFT_DATA/small"):
        find_data("small")
    assert not list((folder / "cache" / "data").iterdir())


def test_a_path_comes_before_a_name_in_the_data_folder(tmp_path, monkeypatch):
    (tmp_path / "data" / "mine").mkdir(parents=True)
    monkeypatch.setenv("GEOSWIFT_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    assert find_data("MINE").path == str(tmp_path / "data" / "mine")
    (tmp_path / "mine").mkdir()
    assert find_data("mine").path == str(tmp_path / "mine")
