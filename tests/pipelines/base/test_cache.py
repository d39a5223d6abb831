import os
import stat

import pytest

from pipelines.base import cache, storage
from pipelines.base.errors import UserError
from pipelines.base.settings import resolve
from pipelines.engine.preparing import prepare
from pipelines.tasks.registry import get_task


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GEOSWIFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def mode(folder):
    return stat.S_IMODE(folder.stat().st_mode)


def used(root, number, size=0):
    lease = cache.Lease(root / "prepared" / f"link-{number:024x}")
    (lease.entry / "shard").write_bytes(bytes(size))
    os.utime(lease.entry, (number, number))
    lease.evict_others()
    return lease


def kept(root):
    return sorted(int(entry.name[5:], 16) for entry in (root / "prepared").glob("link-*"))


def test_a_new_cache_and_an_earlier_versions_are_closed_to_other_users(root):
    used(root, 1)
    assert (mode(root), mode(root / "prepared")) == (0o700, 0o700)
    (root / "copies").mkdir()
    for folder in (root, *root.iterdir()):
        folder.chmod(0o755)
    used(root, 1)
    assert {mode(folder) for folder in (root, *root.iterdir())} == {0o700}


def test_others_files_in_the_cache_keep_their_access_and_are_never_evicted(root, monkeypatch):
    monkeypatch.setenv("GEOSWIFT_CACHE_GB", "0")
    for folder in (root / "photos", root / "prepared" / "thesis"):
        folder.mkdir(parents=True)
        (folder / "file").write_text("mine")
    root.chmod(0o755)
    used(root, 1, size=10)
    assert (mode(root), mode(root / "prepared")) == (0o755, 0o700)
    assert (root / "prepared" / "thesis" / "file").exists()


def test_the_entries_used_longest_ago_go_when_there_are_too_many_or_they_are_too_large(root, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
    for number in (1, 2, 3):
        used(root, number, size=1000)
    cache.Lease(root / "prepared" / f"link-{1:024x}")
    used(root, 4, size=1000)
    assert kept(root) == [1, 3, 4]
    monkeypatch.setenv("GEOSWIFT_CACHE_GB", "0.0000025")
    used(root, 5, size=1000)
    assert kept(root) == [1, 5]
    assert len(list((root / "prepared").iterdir())) == 2


def test_prepared_data_stays_while_a_command_holds_it(root, tmp_path, monkeypatch):
    monkeypatch.setenv("GEOSWIFT_CACHE_GB", "0")
    task = get_task("rank")
    data = storage.locate(task.demo(tmp_path)[0])

    def prepared(data_hash):
        return prepare(task, data, resolve(task, {}), data_hash, storage.locate(root / "prepared"), cluster=False)

    running = prepared("running")
    ended = prepared("ended").location
    latest = prepared("latest")
    assert [storage.exists(place) for place in (running.location, ended, latest.location)] == [True, False, True]


def test_a_limit_that_is_no_number_is_refused(root, monkeypatch):
    monkeypatch.setenv("GEOSWIFT_CACHE_GB", "5 GB")
    with pytest.raises(UserError, match="set it to a number of gigabytes"):
        used(root, 1)
