"""Finds the web addresses of the NameNodes behind an `hdfs://` URI, from Hadoop's own configuration files."""

import os
import re
import socket
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from trainshed.errors import InputError

_RPC_PORT = 8020
_WEB_PORTS = {"http": 9870, "https": 9871}
_REFERENCE = re.compile(r"\$\{([^}]+)\}")
_MAX_NESTING = 20

Properties = Mapping[str, str]


def config_folder() -> Path:
    if named := os.environ.get("HADOOP_CONF_DIR") or os.environ.get("YARN_CONF_DIR"):
        return Path(named)
    home = os.environ.get("HADOOP_HOME")
    return Path(home, "etc/hadoop") if home and Path(home, "etc/hadoop").is_dir() else Path("/etc/hadoop/conf")


def _expanded(value: str, properties: Properties) -> str:
    for _ in range(_MAX_NESTING):
        value = _REFERENCE.sub(lambda found: properties.get(found[1], found[0]), value)
    return value


def _read_properties(files: list[Path]) -> Properties:
    properties: dict[str, str] = {}
    for file in files:
        try:
            entries = list(ElementTree.parse(file).iter("property"))
        except (OSError, ElementTree.ParseError) as error:
            raise InputError(f"Cannot read {file}: {error}. Mend it, or point HADOOP_CONF_DIR elsewhere.") from None
        properties |= {entry.findtext("name", "").strip(): entry.findtext("value", "").strip() for entry in entries}
    return {name: _expanded(value, properties) for name, value in properties.items()}


def _host_and_port(address: str, default_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname:
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise InputError(f"'{address}' is not a NameNode's address. Write hdfs://host:port/path, or hdfs:///path.")


def _same_host(first: str, second: str) -> bool:
    try:
        return first == second or socket.gethostbyname(first) == socket.gethostbyname(second)
    except (OSError, UnicodeError):
        return False


def _web_url(properties: Properties, host: str, suffix: str) -> str:
    scheme = "https" if properties.get("dfs.http.policy", "").upper() == "HTTPS_ONLY" else "http"
    key = f"dfs.namenode.{scheme}-address"
    web_host, port = _host_and_port(properties.get(key + suffix) or "0.0.0.0", _WEB_PORTS[scheme])
    host = host if web_host in ("0.0.0.0", "::") else web_host
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def _default_authority(properties: Properties) -> str:
    default = urlsplit(properties.get("fs.defaultFS") or properties.get("fs.default.name", ""))
    return default.netloc if default.scheme == "hdfs" else ""


def _namenodes(properties: Properties) -> dict[str, tuple[str, int]]:
    """Returns each configured NameNode's RPC address, by the suffix of its keys: "", ".service" or ".service.node"."""
    key = "dfs.namenode.rpc-address"
    addresses = {
        name.removeprefix(key): value for name, value in properties.items() if f"{name}.".startswith(f"{key}.")
    }
    addresses[""] = addresses.get("") or _default_authority(properties)
    return {suffix: _host_and_port(address, _RPC_PORT) for suffix, address in addresses.items() if address}


def _urls(properties: Properties, authority: str, folder: Path) -> list[str]:
    if properties.get("hadoop.security.authentication", "").lower() == "kerberos":
        raise InputError(
            f"{folder} asks for Kerberos, which the hdfs:// store lacks. Keep the data and store on s3://."
        )
    authority = authority or _default_authority(properties)
    if not authority:
        raise InputError(
            f"hdfs:/// needs a default file system, but {folder / 'core-site.xml'} has no hdfs:// in fs.defaultFS. "
            "Set HADOOP_CONF_DIR to the cluster's configuration, or write hdfs://host:port/path."
        )
    namenodes = _namenodes(properties)
    members = re.findall(r"[^,\s]+", properties.get(f"dfs.ha.namenodes.{authority}", ""))
    service = [suffix for suffix in [f".{authority}", *(f".{authority}.{m}" for m in members)] if suffix in namenodes]
    if service:
        return [_web_url(properties, namenodes[suffix][0], suffix) for suffix in service]
    host, port = _host_and_port(authority, _RPC_PORT)
    on_host = {there: suffix for suffix, (other, there) in namenodes.items() if _same_host(host, other)}
    if port in on_host:
        return [_web_url(properties, host, on_host[port])]
    if on_host:
        # Guessing the web port here could lead to another file system than the one that was named.
        raise InputError(
            f"{folder} has the NameNode of {host} on port {min(on_host)}, not {port}. "
            "Give that RPC port in the URI, or point HADOOP_CONF_DIR at the other cluster's configuration."
        )
    return [_web_url({"dfs.http.policy": properties.get("dfs.http.policy", "")}, host, "")]


@lru_cache(maxsize=64)
def _cached_urls(authority: str, folder: Path, files: tuple[tuple[Path, float], ...]) -> tuple[str, ...]:
    return tuple(_urls(_read_properties([file for file, _ in files]), authority, folder))


def namenode_urls(authority: str) -> tuple[str, ...]:
    """Returns the WebHDFS addresses of a file system's NameNodes.

    `authority` is what stands between `hdfs://` and the path: nothing, a name service, or a host and RPC port.
    """
    folder = config_folder()
    files = (folder / name for name in ("core-site.xml", "hdfs-site.xml"))
    return _cached_urls(authority, folder, tuple((f, os.path.getmtime(f)) for f in files if os.path.exists(f)))
