import pytest

from tests.support.worker_pair import WorkerPair


@pytest.fixture(scope="module")
def worker_pair():
    pair = WorkerPair()
    yield pair
    pair.stop()


@pytest.fixture(scope="module")
def three_workers():
    """They use TensorFlow's collectives, and the pair shared memory."""
    workers = WorkerPair(3, shared_memory=False)
    yield workers
    workers.stop()
