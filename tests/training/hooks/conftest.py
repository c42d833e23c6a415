import pytest

from tests.support.worker_pair import WorkerPair


@pytest.fixture(scope="module")
def worker_pair():
    pair = WorkerPair()
    yield pair
    pair.stop()
