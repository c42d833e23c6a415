"""Checks what a run needs before one is tried."""

from collections.abc import Iterator

from trainshed.config.target import Target
from trainshed.doctor.account import examine_account
from trainshed.doctor.machine import examine_machine, examine_store
from trainshed.runs.findings import Finding
from trainshed.runs.run import DEFAULT_WORKERS
from trainshed.store import Location


def examine(target: Target, store: Location, workers: int | None = None) -> Iterator[Finding]:
    yield from examine_machine(target, store)
    yield from examine_account(target, store, workers or DEFAULT_WORKERS) if target.emr else [examine_store(store)]
