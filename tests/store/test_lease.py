import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from trainshed.errors import LeaseError
from trainshed.store import lease as leases
from trainshed.store.lease import Lease, hold_lease

HOLDER = """
import sys, time
from trainshed.store.lease import hold_lease
from trainshed.store import Location
with hold_lease(Location(sys.argv[1])):
    print(flush=True)
    time.sleep(600)
"""


@contextmanager
def another_holder(folder):
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder.uri], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process
        finally:
            process.kill()


def test_a_live_holder_keeps_others_out_until_it_is_done(store, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    with hold_lease(store) as first:
        with pytest.raises(LeaseError, match="in use by process"), hold_lease(store):
            pass
        first.check()
    with hold_lease(store, expiry_seconds=3600) as second:
        assert second.number == first.number + 1


def test_a_dead_holder_on_this_machine_costs_no_wait(store):
    with another_holder(store) as process:
        process.kill()
        with hold_lease(store, expiry_seconds=3600) as lease:
            assert lease.number == 2


def test_a_frozen_holder_is_replaced_and_can_no_longer_write(store):
    with another_holder(store) as process:
        process.send_signal(signal.SIGSTOP)
        with hold_lease(store, expiry_seconds=0.5) as lease:
            lease.check()
    with pytest.raises(LeaseError, match="taken over"):
        Lease(store, 1).check()
