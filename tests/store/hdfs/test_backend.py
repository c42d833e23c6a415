import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from trainshed.errors import InputError, LeaseError, StoreError
from trainshed.store import Location
from trainshed.store.hdfs import client
from trainshed.store.hdfs.client import WebHdfs
from trainshed.store.lease import hold_lease

pytestmark = pytest.mark.extended


@pytest.fixture
def folder(cluster, monkeypatch):
    for name in ("HADOOP_CONF_DIR", "HADOOP_USER_NAME"):
        monkeypatch.setenv(name, cluster.environment[name])
    return Location(f"hdfs:///{uuid.uuid4().hex}")


def all_names(folder):
    """Unlike `children`, with unfinished files."""
    listing = WebHdfs("").call("GET", folder.uri.removeprefix("hdfs://"), "LISTSTATUS")
    return [entry["pathSuffix"] for entry in listing["FileStatuses"]["FileStatus"]]


def test_a_file_of_several_blocks_goes_up_and_down(folder, tmp_path):
    data = os.urandom(3 * 2**20 + 5)
    (tmp_path / "up").write_bytes(data)
    file = folder / "deep" / "file"
    file.upload(tmp_path / "up")
    file.download(tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == data
    assert file.stat().size == len(data)
    for start in (0, 1, 2**20 + 3, len(data), len(data) + 1):
        with file.open(start) as stream:
            assert stream.read(7) + stream.read() == data[start:]


def test_an_empty_file(folder):
    (folder / "empty").write(b"")
    for start in (0, 1):
        with (folder / "empty").open(start) as stream:
            assert stream.read() == b""


def test_what_is_not_a_file_is_missing(folder, tmp_path):
    (folder / "file").write(b"x")
    for place in (folder, folder / "absent", folder / "file" / "below"):
        assert place.stat() is None
        with pytest.raises(FileNotFoundError):
            place.open(1)
        with pytest.raises(FileNotFoundError):
            place.download(tmp_path / "copy")
    for place in (folder / "file", folder / "absent", folder / "file" / "below"):
        assert (place.walk(), place.children()) == ([], [])
    with pytest.raises(FileNotFoundError):
        (folder / "new").upload(tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_a_write_that_cannot_be_done_leaves_nothing(folder):
    (folder / "inner" / "file").write(b"x")
    for place in (folder / "inner", folder / "inner" / "file" / "below"):
        with pytest.raises(StoreError, match="Cannot write"):
            place.write(b"y")
    assert all_names(folder) == ["inner"]


def test_listings_cross_pages_and_keep_the_spelling_of_the_uri(folder, cluster):
    names = ["a b", "a+b", "a%20b", "a&b=c", "a;b", "a?b#c", "{a}", "größe", "sub/x", "sub/deeper/y"]
    for name in names:
        (folder / name).write(name.encode())
    (folder / ".half.trainshed-unfinished").write(b"")
    for spelling in (folder, Location(f"{cluster.hdfs_uri}/{folder.name}")):
        files = spelling.walk()
        assert [file.uri for file in files] == sorted(f"{spelling}/{name}" for name in names)
        assert all(Location(file.uri).stat() == file for file in files)
        assert [Location(file.uri).read().decode() for file in files] == sorted(names)
        assert spelling.children() == sorted({name.split("/")[0] for name in names})
    assert f"{folder}/sub/x" in [file.uri for file in Location.parse("hdfs:///").walk()]


def test_delete(folder):
    for name in ("a", "ab", "sub/b"):
        (folder / name).write(b"x")
    for name in ("a", "sub", "absent", "ab/below"):
        (folder / name).delete()
    assert folder.children() == ["ab"]
    with pytest.raises(InputError, match="whole file system"):
        Location.parse("hdfs:///").delete()


def test_one_of_several_exclusive_writers_wins(folder):
    together = threading.Barrier(6)

    def wins(number):
        together.wait()
        try:
            (folder / "file").write(b"%d" % number, exclusive=True)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(wins, range(6)))
    assert sum(results) == 1
    assert int((folder / "file").read()) == results.index(True)
    assert all_names(folder) == ["file"]


def test_readers_always_find_a_whole_file_while_it_is_overwritten(folder):
    file, contents = folder / "file", [bytes([n]) * (1000 + n) for n in range(40)]
    file.write(contents[0])
    first, seen = file.stat(), set()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [file.write(content) for content in contents])
        while not writer.done():
            assert file.is_file()
            seen.add(file.read())
        writer.result()
    assert len(seen) > 1
    assert seen <= set(contents)
    file.write(contents[0])
    assert file.stat().version != first.version


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_write_survives_the_loss_of_each_reply(folder, monkeypatch, exclusive):
    real, lost = client._request, set()

    def lossy(method, url, **options):
        reply = real(method, url, **options)
        operation = options.get("params", {}).get("op", "upload")
        if operation not in lost:
            lost.add(operation)
            raise requests.ConnectionError("the reply was lost")
        return reply

    monkeypatch.setattr(client, "_request", lossy)
    (folder / "file").write(b"once", exclusive=exclusive)
    assert lost >= {"upload", "RENAME"}
    assert (folder / "file").read() == b"once"
    assert all_names(folder) == ["file"]


def test_another_user_is_told_about_rights(folder, monkeypatch):
    (folder / "file").write(b"x")
    monkeypatch.setenv("HADOOP_USER_NAME", "visitor")
    assert (folder / "file").read() == b"x"
    assert (folder / "file" / "below").stat() is None
    with pytest.raises(StoreError, match=r"Permission denied: user=visitor.*HADOOP_USER_NAME"):
        (folder / "file").write(b"y" * 2**24)


def test_a_lease_keeps_others_out_until_it_is_released(folder):
    with hold_lease(folder) as first:
        first.check()
        with pytest.raises(LeaseError, match="in use by process"), hold_lease(folder):
            pass
    with hold_lease(folder) as second:
        assert second.number == first.number + 1
        with pytest.raises(LeaseError, match="taken over"):
            first.check()
