"""Cuts this process, and all that it starts, off from real AWS."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

REGION = "us-east-1"
LOOPBACK = "127.0.0.1"
ACCOUNT = "123456789012"
BUCKET = "trainshed-rehearsal"
OPERATOR_KEY, NODE_KEY, ADMINISTRATOR_KEY = "rehearsal", "rehearsal-node", "rehearsal-administrator"
"""The access keys by which the fake AWS tells its callers apart."""
# An Airflow connection can carry credentials and an endpoint of its own.
_DROPPED = ("AWS_", "BOTO_", "AIRFLOW_CONN_")


def aws_variables(endpoint: str) -> dict[str, str]:
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK]))
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": OPERATOR_KEY,
        "AWS_SECRET_ACCESS_KEY": "rehearsal",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        # A profile in these files could name another endpoint, a role or a credential process.
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


@contextmanager
def sealed(endpoint: str) -> Iterator[None]:
    ours = aws_variables(endpoint)
    before = {name: value for name, value in os.environ.items() if name.startswith(_DROPPED) or name in ours}
    for name in before:
        del os.environ[name]
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)
        os.environ.update(before)
