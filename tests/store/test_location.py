import errno
import functools
import hashlib
import http.server
import os
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
import trustme

from tests.support.data import make_idx, pictures
from trainshed.config.data import Data
from trainshed.data.catalog import catalog_inputs
from trainshed.data.downloads import copy_into_store
from trainshed.errors import InputError, StoreError
from trainshed.store import Location
from trainshed.store.folder import write_uncached


def test_files_and_folders(store, tmp_path):
    (store / "a b/é [1].txt").write(b"0123456789")
    (store / "a b/deep/empty").write(b"")
    (store / "a b2").write(b"beside")
    folder = store / "a b"
    assert store.children() == ["a b", "a b2"]
    assert [(folder.relative(file), file.size) for file in folder.walk()] == [("deep/empty", 0), ("é [1].txt", 10)]
    assert not folder.is_file()
    for start, rest in ((7, b"789"), (10, b"")):
        with (folder / "é [1].txt").open(start) as stream:
            assert stream.read() == rest
    folder.delete()
    folder.delete()
    assert [file.uri for file in store.walk()] == [f"{store}/a b2"]
    for missing in (folder.read, lambda: folder.download(tmp_path / "copy")):
        with pytest.raises(FileNotFoundError):
            missing()


@pytest.mark.parametrize("size", [0, 4097, 2**20, 3 * 2**20 + 5])
@pytest.mark.parametrize("allowed", [0, 1, 9])
def test_an_uncached_write_is_whole_however_many_direct_writes_the_system_allows(tmp_path, monkeypatch, size, allowed):
    data, writes = random.Random(size).randbytes(size), [os.write] * allowed

    def write(descriptor, block):
        if not writes:
            raise OSError(errno.EINVAL, "Invalid argument")
        return writes.pop()(descriptor, block)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        write_uncached(tmp_path / "new/shard", data)
    assert [path.read_bytes() for path in (tmp_path / "new").iterdir()] == [data]


def test_an_exclusive_write_keeps_the_first(store):
    (store / "once").write(b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        (store / "once").write(b"second", exclusive=True)
    assert (store / "once").read() == b"first"


def test_one_of_many_racing_writers_wins(tmp_path):
    def attempt(number):
        try:
            Location(str(tmp_path / "prize")).write(b"%d" % number, exclusive=True)
        except FileExistsError:
            return []
        return [b"%d" % number]

    with ThreadPoolExecutor(8) as pool:
        winners = [winner for found in pool.map(attempt, range(32)) for winner in found]
    assert winners == [(tmp_path / "prize").read_bytes()]
    assert os.listdir(tmp_path) == ["prize"]


def test_large_files_go_up_in_parts(s3, tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(17 * 2**20))
    (s3 / "large").upload(tmp_path / "large")
    assert (s3 / "large").stat().version.strip('"').endswith("-3")
    assert (s3 / "large").sha256() == Location(str(tmp_path / "large")).sha256()


def test_listings_and_deletions_go_past_one_page(s3):
    from moto.s3.models import s3_backends

    (backend,) = (b for account in s3_backends.values() for b in account.values() if s3.name in b.buckets)
    for number in range(1005):
        backend.put_object(s3.name, f"many/{number:04d}", b"x")
    boto3.Session().client("s3").put_object(Bucket=s3.name, Key="many/marker/")
    assert len((s3 / "many").walk()) == 1005
    assert len((s3 / "many").children()) == 1006
    (s3 / "many").delete()
    assert s3.children() == []


def test_trouble_with_s3_is_explained(s3, monkeypatch):
    with pytest.raises(InputError, match="the bucket does not exist"):
        Location("s3://no-such-bucket/store").children()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(StoreError, match=f"Cannot write {s3}/file: .*Check the credentials"):
        (s3 / "file").write(b"x")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves `tmp_path/site` over real TLS."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_https_inputs_are_copied_into_the_store_and_checked(site, tmp_path):
    images = make_idx(tmp_path / "site", *pictures(5))
    store = Location(str(tmp_path / "store"))

    def fetch(options, name=images.name):
        (file,) = catalog_inputs(Data(train=f"{site}/{name}{options}")).splits["train"].files
        return copy_into_store(file, store, tmp_path)

    with pytest.raises(InputError, match=f"not {'0' * 64}"):
        fetch(f"#sha256={'0' * 64}")
    assert store.walk() == []
    with pytest.raises(InputError, match="does not exist"):
        fetch("", "other.txt")
    for options in ("", f"#sha256={hashlib.sha256(images.read_bytes()).hexdigest().upper()}"):
        copy = fetch(options)
        assert copy.location.read() == images.read_bytes()
        assert copy.labels.location.read() == (tmp_path / "site/train-labels-idx1-ubyte").read_bytes()
