"""Chooses the port of a worker's TensorFlow server, and closes it to other machines where all workers are on this one.

That server has no authentication, and listens on every interface whatever address it is given. So a socket of ours
shares its port from before it starts, and has Linux hand the server only what comes through loopback.
"""

import ctypes
import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ATTACH_FILTER, _ATTACH_PORT_SHARING_PROGRAM = 26, 51
# Classic BPF, as in <linux/filter.h>. An instruction is its code, its jumps if true and if false, and a constant.
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_INTERFACE, _LOOPBACK = 2**32 - 0x1000 + 8, 1
_DROP_ALL = [(_RETURN, 0, 0, 0)]
# The sockets that share a port are numbered as they begin to listen: ours is 0, and the server's 1.
_BY_INTERFACE = [(_LOAD, 0, 0, _INTERFACE), (_JUMP_IF_EQUAL, 0, 1, _LOOPBACK), (_RETURN, 0, 0, 1), (_RETURN, 0, 0, 0)]


def _attach(listener: socket.socket, option: int, program: list[tuple[int, int, int, int]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    listener.setsockopt(socket.SOL_SOCKET, option, struct.pack("HP", len(program), ctypes.addressof(code)))


@contextmanager
def worker_port(host: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields a free port for a worker whose peers reach it at `host`, and the variables that its process needs."""
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        port = probe.getsockname()[1]
    if sys.platform != "linux" or not ipaddress.ip_address(host).is_loopback:
        yield port, {}
        return
    # The very address that gRPC binds, since only equal ones share a port.
    with socket.socket(socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET) as guard:
        if guard.family == socket.AF_INET6:
            guard.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        _attach(guard, _ATTACH_FILTER, _DROP_ALL)
        guard.bind(("", port))
        guard.listen()
        _attach(guard, _ATTACH_PORT_SHARING_PROGRAM, _BY_INTERFACE)
        yield port, {"TF_GRPC_REUSE_PORT": "true"}
