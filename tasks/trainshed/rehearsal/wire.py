"""Reads requests and writes replies in each AWS service's own protocol, by botocore's model of the service."""

import json
from collections.abc import Mapping
from functools import cache
from itertools import count, takewhile
from typing import Any
from xml.sax.saxutils import escape

import botocore.session
from werkzeug import Request, Response

from trainshed.emr.client import Document
from trainshed.rehearsal.account.fake_account import ApiError

_SPEAK_XML = ("sts", "iam", "ec2", "s3")
_JSON = "application/x-amz-json-1.1"


@cache
def _model(service: str) -> Any:
    return botocore.session.get_session().get_service_model(service)


def _from_form(form: Mapping[str, str], path: str, shape: Any, is_ec2: bool) -> Any:
    """Parses the value at `path` from a query-protocol form, or returns None if the form does not hold it."""
    if path and not any(key == path or key.startswith(f"{path}.") for key in form):
        return None
    if shape.type_name == "list":
        stem = path if is_ec2 else f"{path}.member"
        return list(takewhile(bool, (_from_form(form, f"{stem}.{n}", shape.member, is_ec2) for n in count(1))))
    if shape.type_name != "structure":
        return form[path]
    members = {}
    for name, member in shape.members.items():
        sent = member.serialization.get("name", name)
        members[name] = _from_form(form, f"{path}.{sent[0].upper()}{sent[1:]}".lstrip("."), member, is_ec2)
    return {name: value for name, value in members.items() if value is not None}


def _element(name: str, shape: Any, value: Any) -> str:
    name = shape.serialization.get("name", name)
    return f"<{name}>{_xml(shape, value)}</{name}>"


def _xml(shape: Any, value: Any) -> str:
    if shape.type_name == "structure":
        return "".join(
            _element(name, shape.members[name], item) for name, item in value.items() if name in shape.members
        )
    if shape.type_name == "list":
        return "".join(_element("member", shape.member, item) for item in value)
    return escape(str(value).lower() if isinstance(value, bool) else str(value))


def read_request(service: str, request: Request) -> tuple[str, Document]:
    """Returns the operation's name and its arguments."""
    if service not in _SPEAK_XML:
        return request.headers.get("X-Amz-Target", "").rpartition(".")[2], json.loads(request.data or b"{}")
    shape = _model(service).operation_model(operation := request.form["Action"]).input_shape
    return operation, _from_form(request.form, "", shape, service == "ec2")


def reply(service: str, operation: str, answer: Document) -> Response:
    if service not in _SPEAK_XML:
        return Response(json.dumps(answer), content_type=_JSON)
    text = _xml(_model(service).operation_model(operation).output_shape, answer)
    text = text if service == "ec2" else f"<{operation}Result>{text}</{operation}Result>"
    return Response(f"<{operation}Response>{text}</{operation}Response>", content_type="text/xml")


def refusal(service: str, error: ApiError) -> Response:
    if service not in _SPEAK_XML:
        return Response(
            json.dumps({"__type": error.code, "message": str(error)}), error.http_status, content_type=_JSON
        )
    text = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    around = {"s3": "{}", "ec2": "<Response><Errors>{}</Errors></Response>"}.get(service, "<Response>{}</Response>")
    return Response(around.format(text), error.http_status, content_type="text/xml")
