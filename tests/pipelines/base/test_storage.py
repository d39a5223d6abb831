import time

import numpy as np
import pytest
from pyarrow.fs import FileSelector, LocalFileSystem, SubTreeFileSystem

from pipelines.base import object_store, storage
from pipelines.base.errors import Damaged, StorageError, UserError
from pipelines.data import executor
from pipelines.runs import lock
from pipelines.tasks.model_files import read_arrays, write_arrays
from tests.pipelines.cluster.harness import s3_bucket


@pytest.fixture(scope="module")
def s3():
    with s3_bucket() as uri:
        yield uri


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_S", 0.2)
    return storage.locate(tmp_path if request.param == "disk" else request.getfixturevalue("s3")(tmp_path.name))


def test_a_failed_write_leaves_the_earlier_file_whole(folder):
    def fail(file):
        with storage.writing(file) as stream:
            stream.write(b"half")
            raise OSError(28, "full")

    storage.write_bytes(file := storage.child(folder, "deep", "file.gz"), b"whole")
    with pytest.raises(StorageError, match="No space left"):
        fail(file)
    assert storage.read_bytes(file) == b"whole"
    assert storage.names(storage.child(folder, "deep")) == ["file.gz"]


def test_a_changed_byte_is_noticed_wherever_the_file_lies(folder):
    write_arrays(file := storage.child(folder, "a.safetensors"), {"weights": np.frombuffer(b"as written", np.uint8)})
    assert storage.check(file)
    storage.write_bytes(file, storage.read_bytes(file).replace(b"as written", b"as writtem"))
    for read in (storage.check, read_arrays):
        with pytest.raises(Damaged, match=r"a\.safetensors is damaged"):
            read(file)


def test_arrays_come_back_whatever_their_strides(folder):
    arrays = {"transposed": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(3), "empty": np.zeros((0, 2))}
    write_arrays(file := storage.child(folder, "a.safetensors"), arrays)
    for name, array in read_arrays(file).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)


def test_a_second_driver_is_refused_until_the_first_has_ended(folder):
    with lock.locked(folder) as check:
        with pytest.raises(UserError, match="Another geoswift"), lock.locked(folder):
            pass
        check()
    with lock.locked(folder) as check:
        check()


def test_a_silent_lease_is_taken_over_and_its_old_holder_notices(s3, monkeypatch):
    def check_for_a_while(check):
        for _ in range(600):
            time.sleep(0.05)
            storage.write_json(lease, {"holder": "another", "beat": 0})
            check()

    monkeypatch.setattr(lock, "BEAT_S", 0.1)
    run = storage.locate(s3("taken"))
    storage.write_json(lease := storage.child(run, ".lease"), {"holder": "killed", "beat": 0})
    with lock.locked(run) as check:
        check()
        with pytest.raises(UserError, match="Another geoswift"):
            check_for_a_while(check)


def test_a_bucket_that_does_not_exist_is_the_users_mistake(s3):
    run = storage.locate(s3("run").replace("s3://", "s3://no-"))
    with pytest.raises(UserError, match="give another --out"), lock.locked(run):
        pass


@pytest.mark.parametrize("lengths", [(3, 300), (300, 3)])
def test_a_file_that_is_replaced_between_its_size_and_its_bytes_is_read_whole(s3, monkeypatch, lengths):
    def replaced_meanwhile(location):
        monkeypatch.undo()
        with location.filesystem.open_input_stream(location.path) as stream:
            storage.write_json(location, new)
            return stream.read()

    old, new = (list(range(length)) for length in lengths)
    storage.write_json(file := storage.locate(s3("standing.json")), old)
    monkeypatch.setattr(storage, "read_bytes", replaced_meanwhile)
    assert storage.read_json(file) == new


def test_a_large_file_goes_up_in_parts_and_one_that_fails_leaves_the_earlier(s3, monkeypatch):
    from moto.s3.exceptions import AccessForbidden
    from moto.s3.models import S3Backend

    def refuse(*_, **__):
        raise AccessForbidden("no")

    monkeypatch.setattr(S3Backend, "copy_object", refuse)
    storage.write_bytes(file := storage.locate(s3("large/file")), content := bytes(range(256)) * 40_000)
    monkeypatch.setattr(S3Backend, "upload_part", refuse)
    with pytest.raises(StorageError, match="AccessForbidden"):
        storage.write_bytes(file, content[::-1])
    assert storage.read_bytes(file) == content
    assert [info.base_name for info in file.filesystem.get_file_info(FileSelector(file.path[:-5]))] == ["file"]


def test_a_store_that_stops_answering_is_waited_for_and_no_file_counts_as_damaged(s3, monkeypatch, capsys):
    def interrupted(file):
        if failures:
            raise OSError(f"AWS Error NETWORK_CONNECTION during GetObject operation: curlCode: {failures.pop()}")
        return check(file)

    storage.write_json(file := storage.locate(s3("outage.json")), {"whole": True})
    check, failures = storage.checksums.check, [7] * 20
    monkeypatch.setattr(storage.checksums, "check", interrupted)
    monkeypatch.setattr(object_store, "_PAUSE_S", 0)
    assert storage.read_hint(file) == {"whole": True}
    assert capsys.readouterr().err.count("does not answer") == 1
    failures += [7] * 20
    monkeypatch.setattr(object_store, "PATIENCE_S", 0)
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        storage.read_hint(file)


@pytest.mark.parametrize(("tables", "pieces"), [(9, 9), (27, 27), (11, 2), (4, 30)])
def test_a_shuffle_gives_each_piece_in_order_in_far_fewer_reads_than_pairs(tables, pieces, tmp_path, monkeypatch):
    class Counting(executor.RayDataExecutor):
        map, reads = executor.DataExecutor.map, 0

        def pieces(self, *arguments):
            self.reads += 1
            return super().pieces(*arguments)

    monkeypatch.setattr(executor, "MOST_MERGED", 3)
    shelf = Counting(storage.Location(SubTreeFileSystem(str(tmp_path), LocalFileSystem()), "scratch"))
    (tmp_path / "scratch" / "dealt").mkdir(parents=True)
    lengths = np.random.default_rng(0).integers(3, size=(tables, pieces))
    for table, own in enumerate(lengths):
        shelf.put(
            f"dealt/{table}", {"id": [f"{table}/{piece}" for piece in np.arange(pieces).repeat(own)] or ["none"]}, own
        )
    gather = shelf.shuffled([f"dealt/{table}" for table in range(tables)], pieces)
    for piece in range(pieces):
        expected = [[f"{table}/{piece}"] * lengths[table, piece] for table in range(tables)]
        assert [batch["id"].to_pylist() for batch in gather(piece)] == expected
    assert shelf.reads <= 3 * 3 * max(tables, pieces)
