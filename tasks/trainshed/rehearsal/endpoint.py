"""The fake AWS: one loopback address that serves S3, through moto, and the fake EMR."""

import json
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import boto3
from moto.moto_server.werkzeug_app import MotoRequestHandler, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from trainshed.rehearsal.aws_isolation import LOOPBACK, sealed
from trainshed.rehearsal.fake_emr import ApiError, EmrService, ReplyLost
from trainshed.store import Location

BUCKET = "trainshed-rehearsal"
_EMR = "ElasticMapReduce."
_JSON = "application/x-amz-json-1.1"


class _QuietHandler(MotoRequestHandler):
    def log(self, *_: Any, **__: Any) -> None:
        pass


@dataclass(frozen=True)
class _Application:
    service: EmrService
    s3: Any

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        target = environ.get("HTTP_X_AMZ_TARGET", "")
        application = self._emr(target.removeprefix(_EMR), environ) if target.startswith(_EMR) else self.s3
        body: Iterable[bytes] = application(environ, start_response)
        return body

    def _emr(self, operation: str, environ: dict[str, Any]) -> Response:
        try:
            return Response(
                json.dumps(self.service.answer(operation, json.loads(Request(environ).data))), 200, content_type=_JSON
            )
        except ApiError as error:
            refusal = {"__type": error.code, "message": str(error)}
            return Response(json.dumps(refusal), error.http_status, content_type=_JSON)
        except ReplyLost:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return Response()


@contextmanager
def fake_aws(service: EmrService) -> Iterator[Location]:
    """Starts the fake AWS and yields an empty bucket.

    Within the block, every AWS client of this process and its children talks to loopback.
    """
    application = _Application(service, create_backend_app("s3"))
    server = make_server(LOOPBACK, 0, application, threaded=True, request_handler=_QuietHandler)
    thread = threading.Thread(target=server.serve_forever, args=(0.05,), name="fake-aws", daemon=True)
    thread.start()
    bucket = Location(f"s3://{BUCKET}")
    try:
        with sealed(f"http://{LOOPBACK}:{server.server_port}"):
            boto3.Session().client("s3").create_bucket(Bucket=BUCKET)
            try:
                yield bucket
            finally:
                service.shut_down()
                # moto keeps its objects for as long as the process lives.
                bucket.delete()
    finally:
        server.shutdown()
        thread.join()
