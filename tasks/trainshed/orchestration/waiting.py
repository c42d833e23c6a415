"""Waits for a cluster or a step, in the triggerer or in the task, for as long as the profile allows."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from trainshed.emr.client import Expired, Unavailable
from trainshed.emr.log_relay import LogRelay
from trainshed.emr.watch import Watch
from trainshed.errors import TrainshedError
from trainshed.orchestration import cancellation
from trainshed.orchestration.emr_hook import connect
from trainshed.orchestration.run_handle import EmrAccess, RunHandle
from trainshed.store import Location
from trainshed.store.aws_identity import this_thread_acting_as

_SLICE_SECONDS = 0.25

log = logging.getLogger(__name__)


class _Poller:
    def __init__(self, handle: RunHandle, access: EmrAccess, watch: Watch) -> None:
        self._account, self._watch, self._last_logged = connect(access), watch, ""
        self._relay = LogRelay(Location(handle.run_uri), watch.log_sizes)

    def is_over(self) -> bool:
        try:
            progress = self._watch.progress(self._account.emr)
        except Expired:
            raise
        except Unavailable as error:
            # A failed poll does not affect the job, so keep waiting.
            progress = f"{error}. Still waiting"
        if progress and progress != self._last_logged:
            log.info("%s", progress)
            self._last_logged = progress
        if self._watch.step_id:
            with this_thread_acting_as(self._account.identity):
                self._relay.relay()
        return progress is None or time.time() >= self._watch.deadline or cancellation.requested()


class EmrWait(BaseTrigger):
    """An Airflow trigger that waits for a cluster to be ready or a step to end.

    Its event says only that the wait is over. The task then asks EMR what happened.
    """

    # Airflow stores this class's path and these argument names for each deferred task, so none of them may change.
    def __init__(self, ticket: dict[str, Any], watch: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.handle, self.watch = RunHandle.model_validate(ticket), Watch.model_validate(watch)
        self.access = self.handle.emr or EmrAccess()

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"ticket": self.handle.model_dump(mode="json"), "watch": self.watch.model_dump(mode="json")}
        return f"{__name__}.{type(self).__name__}", arguments

    def block(self) -> None:
        poller = _Poller(self.handle, self.access, self.watch)
        while not poller.is_over():
            time.sleep(self.access.poll_seconds)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            poller = await sync_to_async(_Poller, thread_sensitive=False)(self.handle, self.access, self.watch)
            while not await sync_to_async(poller.is_over, thread_sensitive=False)():
                resume = time.monotonic() + self.access.poll_seconds
                while time.monotonic() < resume and not cancellation.requested():
                    await asyncio.sleep(min(_SLICE_SECONDS, self.access.poll_seconds))
        except TrainshedError as error:
            log.warning("%s", error)
        yield TriggerEvent({"watch": self.watch.model_dump_json()})  # type: ignore[no-untyped-call]

    async def on_kill(self) -> None:
        """Ends what the run has on EMR when someone fails or clears the task."""

        def end() -> None:
            self.handle.tear_down(connect(self.access).emr)

        await sync_to_async(end, thread_sensitive=False)()
