"""Refuses settings that hold a secret, since settings are written to `run.yaml`, to logs and to EMR's steps."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed.errors import InputError

_SECRET_KEY = re.compile(
    r"(secret([._-]?(access[._-]?)?key)?|passw(or)?d|(api|access|private)[._-]?key|"
    r"(session|auth|access|api|hf)[._-]?token)$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"(https?|s3[an]?)://[^/\s]*@|[?&](x-amz-signature|x-goog-signature|signature|sig|token|access_token)=|"
    r"(password|secret|secret[._]key)=\S",
    re.IGNORECASE,
)
# pip fills these in on the node.
_VARIABLE = re.compile(r"://(\w+:|\$\{\w+\}:)?\$\{\w+\}@")


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _texts(inner, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, key)
    elif isinstance(value, str) and value:
        yield key, value


def refuse_secrets(document: Any, origin: str) -> None:
    for key, text in _texts(document, ""):
        # A column may well be called `has_password`.
        is_column = key.startswith(("data.inputs.", "data.label.", "train.metrics.")) and key.count(".") == 2
        if (_SECRET_KEY.search(key) and not is_column) or _SECRET_VALUE.search(_VARIABLE.sub("://", text)):
            raise InputError(
                f"{origin}: '{key}' holds a password, a key or a signed address, which would be stored with the run. "
                "Remove it, and give access through the nodes' role, the environment or a .netrc file."
            )
