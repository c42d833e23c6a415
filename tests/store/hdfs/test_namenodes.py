"""Finding the NameNode, and coping with one that is down, on standby or hanging up. No Hadoop is started here."""

import json
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trainshed.errors import InputError, StoreError
from trainshed.store import Location
from trainshed.store.hdfs import client
from trainshed.store.hdfs.config import namenode_urls

SINGLE = {"fs.defaultFS": "hdfs://127.0.0.2:8020", "dfs.namenode.http-address": "0.0.0.0:50070"}
STANDBY = (403, {"RemoteException": {"exception": "StandbyException", "message": "state standby"}})
A_FILE = (200, {"FileStatus": {"type": "FILE", "length": 5, "fileId": 1, "modificationTime": 1}})


def name_service(*web_addresses):
    properties = {
        "fs.defaultFS": "hdfs://ha",
        "dfs.ha.namenodes.ha": ", ".join(f"n{n}" for n in range(len(web_addresses))),
    }
    for n, address in enumerate(web_addresses):
        properties[f"dfs.namenode.rpc-address.ha.n{n}"] = f"127.0.0.{n + 1}:8020"
        properties[f"dfs.namenode.http-address.ha.n{n}"] = address
    return properties


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    monkeypatch.setattr(client, "_PAUSES_SECONDS", (0, 0, 0))

    def write(properties):
        body = "".join(f"<property><name>{k}</name><value> {v} </value></property>" for k, v in properties.items())
        (tmp_path / "core-site.xml").write_text(f"<configuration>{body}</configuration>")

    return write


@pytest.fixture
def serve():
    """Starts a server that gives its replies in turn, and the last one for ever. Returns its address and requests."""
    with ExitStack() as stack:

        def start(*replies):
            asked = []

            class Handler(BaseHTTPRequestHandler):
                def do_GET(self):
                    status, body, *headers = replies[min(len(asked), len(replies) - 1)]
                    asked.append(self.path)
                    self.send_response(status)
                    for header in headers:
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"127.0.0.1:{server.server_port}", asked

        yield start


@pytest.fixture
def dead_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("properties", "authority", "urls"),
    [
        (SINGLE, "", ["http://127.0.0.2:50070"]),
        (SINGLE, "127.0.0.2", ["http://127.0.0.2:50070"]),
        (SINGLE, "127.0.0.3:9000", ["http://127.0.0.3:9870"]),
        ({}, "[::1]:9000", ["http://[::1]:9870"]),
        (SINGLE | {"dfs.http.policy": "HTTPS_ONLY"}, "", ["https://127.0.0.2:9871"]),
        ({"fs.defaultFS": "hdfs://${a}", "a": "${b}:8020", "b": "127.0.0.4"}, "", ["http://127.0.0.4:9870"]),
        (name_service("127.0.0.1:1", "0.0.0.0:2"), "", ["http://127.0.0.1:1", "http://127.0.0.2:2"]),
        (name_service("127.0.0.1:1", "0.0.0.0:2"), "ha", ["http://127.0.0.1:1", "http://127.0.0.2:2"]),
        (name_service("127.0.0.1:1", "0.0.0.0:2"), "localhost:8020", ["http://127.0.0.1:1"]),
    ],
)
def test_web_addresses(configure, properties, authority, urls):
    configure(properties)
    assert list(namenode_urls(authority)) == urls


@pytest.mark.parametrize(
    ("properties", "authority", "complaint"),
    [
        ({}, "", "Set HADOOP_CONF_DIR"),
        ({"fs.defaultFS": "file:///"}, "", "no hdfs:// in fs.defaultFS"),
        (SINGLE, "127.0.0.2:9870", "on port 8020, not 9870"),
        (SINGLE, "127.0.0.2:port", "not a NameNode's address"),
        (SINGLE | {"hadoop.security.authentication": "kerberos"}, "", "Kerberos"),
        ({"broken": "<"}, "", "Cannot read .*core-site.xml"),
    ],
)
def test_what_cannot_work_is_refused(configure, properties, authority, complaint):
    configure(properties)
    with pytest.raises(InputError, match=complaint):
        namenode_urls(authority)


def test_a_name_that_hdfs_forbids_is_refused(configure):
    with pytest.raises(InputError, match="allows no ':'"):
        Location("hdfs:///runs/12:30").stat()


def test_the_active_namenode_is_found_and_remembered(configure, serve, dead_address):
    (standby, asked_standby), (active, _) = serve(STANDBY), serve(A_FILE)
    configure(name_service(dead_address, standby, active))
    assert [Location("hdfs://ha/file").stat().size for _ in range(3)] == [5, 5, 5]
    assert len(asked_standby) == 1


def test_a_failover_is_waited_for(configure, serve):
    configure(name_service(serve(A_FILE, STANDBY)[0], serve(STANDBY, A_FILE)[0]))
    assert [Location("hdfs:///file").stat().size for _ in range(2)] == [5, 5]


def test_a_namenode_that_is_down_is_not_taken_for_a_missing_file(configure, dead_address):
    configure(name_service(dead_address))
    for operation in (Location.stat, Location.children, Location.read, Location.delete):
        with pytest.raises(StoreError, match="Check HADOOP_CONF_DIR"):
            operation(Location("hdfs:///file"))


def test_another_web_server_is_not_taken_for_a_missing_file(configure, serve):
    configure(name_service(serve((404, "no such page"))[0]))
    with pytest.raises(StoreError, match="HTTP 404"):
        Location("hdfs:///file").stat()


def test_a_download_that_is_cut_short_fails(configure, serve, tmp_path):
    datanode, _ = serve((200, "half", ("Content-Length", "100")))
    configure(name_service(serve((307, "", ("Location", f"http://{datanode}/file")))[0]))
    with pytest.raises(StoreError, match="Cannot read hdfs:///file"):
        Location("hdfs:///file").download(tmp_path / "copies" / "file")
    assert not list((tmp_path / "copies").iterdir())
