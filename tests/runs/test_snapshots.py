import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.errors import InputError, LeaseError
from trainshed.runs.snapshots import EarlyStoppingState, Progress, Snapshots, steps_to_remove
from trainshed.store import Location
from trainshed.store.lease import Lease, hold_lease


@pytest.fixture
def commit(store, tmp_path):
    def commit(step, best=None):
        (tmp_path / "state").write_bytes(b"state of %d" % step)
        progress = Progress(
            step=step, workers=1, data="d", layers=[], early_stopping=EarlyStoppingState(best_step=best)
        )
        return Snapshots(store).commit(progress, tmp_path / "state", Lease(store, 0))

    return commit


def test_incomplete_and_damaged_snapshots_are_skipped(store, commit, caplog):
    snapshots = Snapshots(store)
    made = {step: commit(step) for step in range(1, 6)}
    (snapshots.folder(5) / "manifest.json").delete()
    (snapshots.folder(4) / "manifest.json").write(b'{"step": 4, "sta')
    (snapshots.folder(3) / made[3].state.name).write(b"state of 9")
    (snapshots.folder(2) / made[2].state.name).delete()
    assert snapshots.newest_verified() == made[1]
    assert [record.args[0] for record in caplog.records if record.name == "trainshed.runs.snapshots"] == [5, 4, 3, 2]

    again = commit(3)
    assert snapshots.newest_verified() == again
    assert snapshots.folder(3).children() == ["manifest.json", again.state.name]


def test_pruning_keeps_the_last_and_the_best_and_clears_torn_ones(store, commit):
    snapshots = Snapshots(store)
    newest = [commit(step, best=1) for step in range(1, 7)][-1]
    (snapshots.folder(5) / "manifest.json").delete()
    snapshots.prune(newest, keep=2)
    assert snapshots.steps() == [1, 4, 6]


@given(st.sets(st.integers(0, 30), min_size=1), st.integers(1, 5), st.data())
def test_retention_never_removes_the_verified_snapshot_or_the_best(steps, keep, data):
    newest, best = (data.draw(st.sampled_from(sorted(steps))) for _ in range(2))
    kept = steps - set(steps_to_remove(steps, newest, best, keep))
    up_to_newest = sorted(step for step in steps if step <= newest)
    assert {step for step in kept if step <= newest} == set(up_to_newest[-keep:]) | ({best} & set(up_to_newest))


def test_a_writer_that_lost_the_lease_commits_nothing(store, commit):
    with hold_lease(store), pytest.raises(LeaseError):
        commit(1)
    assert Snapshots(store).steps() == []


def test_a_later_format_is_refused_rather_than_skipped(store, commit):
    manifest = Snapshots(store).folder(1) / "manifest.json"
    manifest.write(json.dumps(commit(1).model_dump() | {"format": 99}).encode())
    with pytest.raises(InputError, match="Upgrade trainshed"):
        Snapshots(store).newest_verified()


def test_the_early_stopping_state_of_every_release_is_read():
    manifests = list(Path(__file__).parents[1].glob("released/*/*/bucket/store/runs/first/snapshots/*/manifest.json"))
    assert manifests
    for file in manifests:
        stored = json.loads(file.read_text())["standing"]
        read = Snapshots(Location(str(file.parents[2]))).read(int(file.parent.name)).early_stopping
        assert (read.best_step, read.best_cost) == (stored["best_step"], stored["best_loss"])
