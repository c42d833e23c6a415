"""A store on S3, through the chosen identity, or else boto3's usual credential chain and AWS_ENDPOINT_URL."""

import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from trainshed.errors import InputError, StoreError
from trainshed.store.aws_identity import KMS_KEY_VARIABLE, Identity, chosen_identity, machine_identity
from trainshed.store.backend import FileInfo
from trainshed.store.stream import buffered

_DELETE_BATCH = 1000
_CONFLICT_TRIES = 5


@lru_cache(maxsize=64)
def _client_for(chosen: Identity | None, process: int, settings: tuple[tuple[str, str], ...]) -> Any:
    identity = chosen or machine_identity()
    # Raising keeps the client out of the cache. It would stay without credentials for good.
    if identity.session.get_credentials() is None:
        raise NoCredentialsError
    retries = {"mode": "standard"} | ({} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": 6})
    return identity.client("s3", retries=retries, connect_timeout=10, max_pool_connections=32)


def _client() -> Any:
    """Returns one client for each identity, process (Spark forks its workers) and set of AWS variables."""
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    return _client_for(chosen_identity(), os.getpid(), settings)


def _encryption() -> dict[str, str]:
    key = identity.kms_key if (identity := chosen_identity()) else os.environ.get(KMS_KEY_VARIABLE)
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key} if key else {}


def _split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return bucket, key


def _code(error: BaseException) -> str:
    return str(error.response.get("Error", {}).get("Code")) if isinstance(error, ClientError) else ""


@contextmanager
def _explained(action: str, uri: str) -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError, Boto3Error, OSError) as error:
        if _code(error) in ("404", "NoSuchKey"):
            raise FileNotFoundError(uri) from None
        if _code(error) == "NoSuchBucket":
            raise InputError(f"{uri}: the bucket does not exist. Create it, or correct its name.") from None
        remedy = "Check the credentials, the rights to the bucket and the network."
        raise StoreError(f"Cannot {action} {uri}: {error}. {remedy}") from error


class S3Backend:
    """The backend for `s3://` URIs."""

    def stat(self, uri: str) -> FileInfo | None:
        bucket, key = _split(uri)
        if not key:
            return None
        try:
            with _explained("read", uri):
                head = _client().head_object(Bucket=bucket, Key=key)
        except FileNotFoundError:
            return None
        return FileInfo(uri, head["ContentLength"], head["ETag"])

    def _pages(self, uri: str, **options: str) -> Iterator[Any]:
        bucket, key = _split(uri)
        with _explained("list", uri):
            paginator = _client().get_paginator("list_objects_v2")
            yield from paginator.paginate(Bucket=bucket, Prefix=f"{key}/" if key else "", **options)

    def walk(self, uri: str) -> Iterator[FileInfo]:
        bucket, _ = _split(uri)
        for page in self._pages(uri):
            for item in page.get("Contents", ()):
                # Hadoop and the console mark folders with empty objects.
                if not item["Key"].endswith(("/", "_$folder$")):
                    yield FileInfo(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"])

    def children(self, uri: str) -> list[str]:
        names = set()
        for page in self._pages(uri, Delimiter="/"):
            names |= {item["Key"].rsplit("/", 1)[-1] for item in page.get("Contents", ())}
            names |= {item["Prefix"][:-1].rsplit("/", 1)[-1] for item in page.get("CommonPrefixes", ())}
        return list(names - {""})

    def open(self, uri: str, start: int) -> BinaryIO:
        bucket, key = _split(uri)
        with _explained("read", uri):
            try:
                reply = _client().get_object(Bucket=bucket, Key=key, **({"Range": f"bytes={start}-"} if start else {}))
            except ClientError as error:
                if _code(error) == "InvalidRange":
                    return io.BytesIO()
                raise
        return buffered(reply["Body"], lambda: _explained("read", uri))

    def write(self, uri: str, data: bytes, exclusive: bool) -> None:
        bucket, key = _split(uri)
        with _explained("write", uri):
            if not exclusive:
                _client().upload_fileobj(io.BytesIO(data), bucket, key, ExtraArgs=_encryption())
                return
            created = self._create(bucket, key, data)
        if not created:
            with self.open(uri, 0) as existing:
                # When our own first reply was lost, boto3's retry is refused by our own object.
                if existing.read() != data:
                    raise FileExistsError(uri)

    def _create(self, bucket: str, key: str, data: bytes, tries: int = _CONFLICT_TRIES) -> bool:
        try:
            _client().put_object(Bucket=bucket, Key=key, Body=data, IfNoneMatch="*", **_encryption())
        except ClientError as error:
            if _code(error) == "PreconditionFailed":
                return False
            if _code(error) != "ConditionalRequestConflict" or tries == 1:
                raise
            time.sleep(0.2)
            return self._create(bucket, key, data, tries - 1)
        return True

    def upload(self, source: Path, uri: str) -> None:
        with _explained("write", uri):
            _client().upload_file(str(source), *_split(uri), ExtraArgs=_encryption())

    def download(self, uri: str, destination: Path) -> None:
        with _explained("download", uri):
            _client().download_file(*_split(uri), str(destination))

    def delete(self, uri: str) -> None:
        bucket, key = _split(uri)
        keys = [item["Key"] for page in self._pages(uri) for item in page.get("Contents", ())] + ([key] if key else [])
        for start in range(0, len(keys), _DELETE_BATCH):
            batch = [{"Key": name} for name in keys[start : start + _DELETE_BATCH]]
            with _explained("delete", uri):
                reply = _client().delete_objects(Bucket=bucket, Delete={"Objects": batch, "Quiet": True})
            if refused := reply.get("Errors"):
                raise StoreError(f"Cannot delete {uri}: {refused[0].get('Message')}. Check the rights to the bucket.")
