"""Versioned JSON records. Every output is written data first and manifest last, and readers trust only manifests."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from trainshed.errors import InputError, TrainshedError
from trainshed.store import Location

MANIFEST = "manifest.json"


class Record(BaseModel):
    """Immutable, typed data that is stored or sent as JSON."""

    model_config = ConfigDict(frozen=True, populate_by_name=True)


class Versioned(Record):
    """A stored record. Each kind declares its own `format: int = N`, the newest version that it writes and reads."""

    format: int


class StoredFile(Record):
    """A file's name, size and checksum, as a manifest lists it."""

    name: str
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, data: bytes) -> "StoredFile":
        return cls(name=name, size=len(data), sha256=hashlib.sha256(data).hexdigest())


class Damaged(TrainshedError):
    """Something in the store is not what its manifest says."""


VersionedT = TypeVar("VersionedT", bound=Versioned)


def check_format(document: Any, kind: type[BaseModel], location: Location) -> None:
    """Refuses a record that a later release wrote."""
    found, newest = document.get("format") if isinstance(document, dict) else None, kind.model_fields["format"].default
    if isinstance(found, int) and found > newest:
        raise InputError(f"{location} has format {found}, and this trainshed reads up to {newest}. Upgrade trainshed.")


def read_record(location: Location, kind: type[VersionedT]) -> VersionedT | None:
    try:
        document = json.loads(location.read())
        check_format(document, kind, location)
        return kind.model_validate(document)
    except FileNotFoundError:
        return None
    except (ValueError, ValidationError) as error:
        raise Damaged(f"{location} is damaged ({str(error).splitlines()[0]})") from None


def write_record(location: Location, record: Versioned, *, exclusive: bool = False) -> None:
    location.write(record.model_dump_json(indent=1, by_alias=True).encode() + b"\n", exclusive=exclusive)


def verify(location: Location, expected: StoredFile) -> None:
    try:
        if location.sha256() != expected.sha256:
            raise Damaged(f"{location} does not match its checksum")
    except FileNotFoundError:
        raise Damaged(f"{location} is missing") from None


def digest_of(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
