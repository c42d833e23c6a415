"""The pointer to a recipe's newest published model."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import groupby

from trainshed.errors import InputError, LeaseError, TrainshedError
from trainshed.store import Location
from trainshed.store.lease import Lease, hold_lease
from trainshed.store.records import Damaged, Versioned, read_record, write_record

_PUBLISH_WAIT_SECONDS = 600.0


class Latest(Versioned):
    """The record of a recipe's newest published model."""

    format: int = 1
    run_id: str
    model: str
    weights_sha256: str
    scores: dict[str, dict[str, float]]
    """The model's scores, by split."""
    promoted: str | None = None
    """When the pointer came to name it."""


def _pointer(store: Location, recipe_name: str) -> Location:
    return store / "latest" / f"{recipe_name}.json"


def read_latest(store: Location, recipe_name: str) -> Latest | None:
    try:
        return read_record(_pointer(store, recipe_name), Latest)
    except Damaged as error:
        raise InputError(f"{error}, or is not trainshed's. Move it away, or name another store.") from None


def all_latest(store: Location) -> list[Latest]:
    names = [name.removesuffix(".json") for name in (store / "latest").children() if name.endswith(".json")]
    return [latest for name in names if (latest := read_latest(store, name))]


def _history(store: Location, recipe_name: str) -> Location:
    return store / "latest" / "_history" / recipe_name


def history_of(store: Location, recipe_name: str) -> list[Latest]:
    """Returns what `latest` has named, oldest first, up to what it names now."""
    earlier = [read_record(file, Latest) for file in _history(store, recipe_name).matching(r"\d{6,}\.json")]
    # A move may have been cut short between its two writes.
    return [next(same) for _, same in groupby(filter(None, [*earlier, read_latest(store, recipe_name)]))]


def move_latest(store: Location, recipe_name: str, latest: Latest) -> None:
    """Points `latest` at a model, in one write that is atomic in every store."""
    current, history = read_latest(store, recipe_name), _history(store, recipe_name)
    if current and is_other_model(latest, current):
        write_record(history / f"{len(history.children()) + 1:06d}.json", current)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    write_record(_pointer(store, recipe_name), latest.model_copy(update={"promoted": now}))


@contextmanager
def publishing_lease(store: Location, recipe_name: str) -> Iterator[Lease]:
    """Waits for and holds the sole right to publish a model of this recipe.

    Without it, two runs could each beat the same model, and the worse one write last.
    """
    deadline = time.monotonic() + _PUBLISH_WAIT_SECONDS
    with ExitStack() as stack:
        while True:
            try:
                lease = stack.enter_context(hold_lease(store / "latest" / "_turns" / recipe_name))
                break
            except LeaseError:
                if time.monotonic() > deadline:
                    raise TrainshedError(f"another run of '{recipe_name}' is still publishing. Run again.") from None
                time.sleep(0.5)
        yield lease


def is_other_model(candidate: Latest, current: Latest | None) -> bool:
    """Returns whether `latest` names another model. Collect may run twice, and a model need not beat itself."""
    return bool(current and (current.run_id, current.weights_sha256) != (candidate.run_id, candidate.weights_sha256))
