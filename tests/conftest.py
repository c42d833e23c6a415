import gc
import json
import logging
import os
import sys
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.spark import moto_endpoint, shared_spark

# Before anything imports boto3: no test may reach AWS or an instance-metadata address, whatever the machine has set.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
# Results are compared bit for bit, which holds on the CPU. The tests in `gpu/` ask for the machine's own setting.
os.environ.setdefault("TRAINSHED_TEST_GPUS", json.dumps(os.environ.get("CUDA_VISIBLE_DEVICES")))
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
# It starts TensorFlow in every plan. Its own tests turn it on.
os.environ["TRAINSHED_SKIP_MODEL_CHECK"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# Started last, one of these files would leave the other test process idle for minutes.
LONGEST_FIRST = ["fault_matrix", "recovery", "installed", "rehearse", "scheduler", "stores", "worker_counts", "loop"]


def pytest_collection_modifyitems(items):
    places = {f"test_{name}.py": place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_collection_finish():
    # With TensorFlow loaded, each full collection searches millions of objects that are never freed.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _plain_logging():
    """A command that runs in this process sets up logging, which must not reach the next test."""
    yield
    logger = logging.getLogger("trainshed")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def s3(monkeypatch):
    """A new bucket on a moto server, which child processes reach too."""
    import boto3

    from trainshed.store import Location

    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint())
    bucket = f"test-{uuid.uuid4().hex}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return Location(f"s3://{bucket}")


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    from trainshed.store import Location

    return request.getfixturevalue("s3") / "store" if request.param == "s3" else Location(str(tmp_path / "store"))


@pytest.fixture(scope="session")
def spark():
    """A real local Spark, in this process."""
    return shared_spark()


@pytest.fixture
def local_project(tmp_path, monkeypatch):
    import keras

    from tests.support.commands import MODELS
    from tests.support.local_project import LocalProject

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda **recipe: LocalProject(tmp_path, **recipe)
    keras.config.set_dtype_policy("float32")
    for module in MODELS.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two YARN nodes the size of a g5.2xlarge, and an HDFS whose pages and blocks are small enough to be crossed."""
    from trainshed.rehearsal.hadoop import mini_cluster

    with mini_cluster(
        tmp_path_factory.mktemp("hadoop"),
        node_managers=2,
        memory_mib=23424,
        vcores=8,
        gpus=1,
        container_environment={"GREETING": 'a "b" $c `d` \\e'},
        properties={"dfs.ls.limit": "3", "dfs.blocksize": str(2**20)},
    ) as running:
        yield running
