"""A fake cluster's instances, and the statuses in which EMR reports anything."""

import secrets
import time
from collections import Counter

from trainshed.emr.client import Document
from trainshed.emr.instances import wanted_in
from trainshed.emr.quotas import Quota, quota_of, vcpus_of

PRIMARY_NAME = "primary.internal"


def new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(7).upper()}"


def new_status(state: str) -> Document:
    return {"State": state, "StateChangeReason": {}, "Timeline": {"CreationDateTime": time.time()}}


def ended(status: Document, state: str, **details: Document) -> Document:
    return status | {"State": state, "Timeline": status["Timeline"] | {"EndDateTime": time.time()}} | details


def instances_for(request: Document, with_workers: bool) -> list[Document]:
    """Returns a request's instances, the workers' last. Each fleet gets its first type."""
    return [
        {
            "Id": new_id("ci"),
            "InstanceType": wanted.types[0],
            "Market": "SPOT" if wanted.spot else "ON_DEMAND",
            "PrivateDnsName": PRIMARY_NAME if wanted.role == "MASTER" else "node.internal",
            "Status": new_status("RUNNING"),
        }
        for wanted in wanted_in(request)[: None if with_workers else -1]
        for _ in range(wanted.count)
    ]


def vcpus_held(request: Document) -> Counter[Quota]:
    held: Counter[Quota] = Counter()
    for wanted in wanted_in(request):
        held[quota_of(wanted.types[0], wanted.spot)] += vcpus_of(wanted.types[0]) * wanted.count
    return held
