"""After local steps each worker has an optimizer state of its own. It uploads that itself, and tells the chief."""

import logging
from pathlib import Path

import numpy as np

from trainshed.errors import StoreError
from trainshed.runs.snapshots import Snapshots, state_name
from trainshed.store.lease import Lease
from trainshed.store.records import StoredFile
from trainshed.training.checkpoint.pieces import Arrays, write_arrays
from trainshed.training.distributed.collectives import Collectives

_TOKEN_BYTES, _HASH_BYTES = 4, 32

log = logging.getLogger(__name__)


def upload_own(snapshots: Snapshots, step: int, arrays: Arrays, scratch: Path, lease: Lease) -> StoredFile | None:
    local = scratch / "own-state.npz"
    try:
        return snapshots.upload(step, write_arrays(local, arrays), lease)
    except StoreError as error:
        log.warning("%s", error)
        return None
    finally:
        local.unlink(missing_ok=True)


def everyones(collectives: Collectives, own: StoredFile | None) -> list[StoredFile | None]:
    """All-gathers the file that each worker has uploaded, or None. All workers call it together."""
    table = np.zeros((collectives.size, 1 + _TOKEN_BYTES + _HASH_BYTES), np.int64)
    if own:
        table[collectives.rank] = [own.size, *bytes.fromhex(Path(own.name).stem.partition("-")[2] + own.sha256)]
    return [
        StoredFile(
            name=state_name(bytes(rest[:_TOKEN_BYTES]).hex()), size=size, sha256=bytes(rest[_TOKEN_BYTES:]).hex()
        )
        if size
        else None
        for size, *rest in collectives.all_reduce_now([table])[0].tolist()
    ]
