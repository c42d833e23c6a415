import pytest
import yaml

from trainshed.bundled import bundled_names, bundled_path
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.spark.sizing import lay_out, mebibytes
from trainshed.spark.submit import submit_arguments

HARDWARE = yaml.safe_load((bundled_path("emr_configs") / "tables" / "instances.yaml").read_text())


@pytest.fixture
def target(tmp_path):
    def load(**document):
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": "gpu"} | document))
        return load_target(str(tmp_path / "mine.yaml"))

    return load


def settings_of(target, workers, stage="train"):
    arguments = submit_arguments(target, workers, "s3://bucket/runs/one", [stage])
    return dict(argument.split("=", 1) for argument in arguments if argument.startswith("spark.") and "=" in argument)


def test_the_bundled_profiles_load():
    loaded = {name: load_target(name) for name in bundled_names("emr_configs")}
    assert {name: target.gpus for name, target in loaded.items()} == {
        "cpu": False,
        "gpu": True,
        "gpu-spot": True,
        "multi-gpu": True,
    }
    assert {target.emr.release for target in loaded.values()} == {"emr-7.14.0"}


@pytest.mark.parametrize("kind", HARDWARE)
def test_every_gpu_gets_one_worker_and_the_application_master_fits_beside_them(target, kind):
    node = HARDWARE[kind]
    sized = target(gpus=node["gpus"] > 0, emr={"instance_types": kind})
    per_node = node["gpus"] or 1
    settings = settings_of(sized, 2 * per_node)
    executor, driver = (
        mebibytes(settings[f"spark.{role}.memory"]) + mebibytes(settings[f"spark.{role}.memoryOverhead"])
        for role in ("executor", "driver")
    )
    assert lay_out(sized, 2 * per_node).nodes == 2
    assert lay_out(sized, 2 * per_node + 1).nodes == 3
    assert executor + driver <= node["yarn_mib"] < 2 * executor
    assert int(settings["spark.executor.cores"]) + 1 <= node["cores"]
    assert mebibytes(settings["spark.executor.memoryOverhead"]) > 0.7 * executor
    assert per_node * int(settings["spark.task.cpus"]) == int(settings["spark.executor.cores"])
    assert settings["spark.executor.instances"] == "2"
    assert int(settings.get("spark.executor.resource.gpu.amount", 0)) == node["gpus"]
    assert settings.get("spark.task.resource.gpu.amount") == ("1" if node["gpus"] else None)


def test_prepare_uses_every_core_and_no_gpu():
    settings = settings_of(load_target("gpu"), 2, "prepare")
    assert settings["spark.task.cpus"] == "1"
    assert not [key for key in settings if "gpu" in key]


def test_a_fleet_is_sized_for_its_smallest_type(target):
    mixed = target(emr={"instance_types": ["g5.8xlarge", "g6.xlarge"]})
    assert lay_out(mixed, 2) == lay_out(target(emr={"instance_types": "g6.xlarge"}), 2)


def test_a_larger_heap_comes_out_of_the_native_share(target):
    usual, changed = lay_out(target(), 2), lay_out(target(spark={"spark.executor.memory": "6g"}), 2)
    assert changed.native_mib == usual.native_mib - 4096


@pytest.mark.parametrize(
    ("document", "workers", "message"),
    [
        ({"spark": {"spark.executor.memory": "22g"}}, 2, "does not fit: it needs 24576 MiB"),
        ({"spark": {"spark.executor.cores": 8}}, 2, "7 cores for each"),
        ({"spark": {"spark.driver.memory": "20g"}}, 2, "does not fit"),
        ({"spark": {"spark.executor.memoryOverhead": "512m"}}, 2, "leaves TensorFlow 512 MiB"),
        ({"spark": {"spark.executor.memory": "lots"}}, 2, "Write a size"),
        ({"spark": {"spark.dynamicAllocation.enabled": True}}, 2, "refuses barrier stages"),
        ({"emr": {"instance_types": "m5.xlarge"}}, 2, "m5.xlarge has 0"),
        ({"emr": {"instance_types": ["g5.xlarge", "g5.12xlarge"]}}, 2, "g5.12xlarge has 4"),
        ({"gpus": False}, 2, "train on its CPU"),
        ({"emr": {"limits": {"max_nodes": 4}}}, 5, "5 workers need 5 nodes"),
        ({"emr": {"instance_types": "g5.2xlarg"}}, 2, "Did you mean 'g5.2xlarge'"),
        ({"emr": {"release": "emr-6.15.0"}}, 2, "emr-6.15.0 is not supported"),
        ({"emr": {"subnet": "subnet-1"}}, 2, "Did you mean 'subnets'"),
        ({"emr": {"tags": {"trainshed:run": "x"}}}, 2, "is reserved"),
        ({"extends": "mine"}, 2, "leads back to itself"),
        ({"extends": "yarn", "emr": {"instance_types": "m5.xlarge"}}, 2, "cannot have an 'emr' section"),
    ],
)
def test_what_cannot_work_is_refused(target, document, workers, message):
    with pytest.raises(InputError, match=message):
        lay_out(target(**document), workers)


def test_a_profile_can_describe_a_type_that_is_not_in_the_table(target):
    hardware = {"g9.huge": {"cores": 64, "gpus": 2, "yarn_mib": 200_000}}
    assert lay_out(target(emr={"instance_types": "g9.huge", "hardware": hardware}), 4).nodes == 2


def test_a_users_profile_goes_before_the_bundled_one_and_can_extend_it(tmp_path, monkeypatch):
    (tmp_path / "emr_configs").mkdir()
    (tmp_path / "emr_configs" / "gpu.yaml").write_text("extends: gpu\nemr: {subnets: subnet-1}\n")
    monkeypatch.chdir(tmp_path)
    mine = load_target("gpu")
    assert (mine.gpus, mine.emr.instance_types, mine.emr.subnets) == (True, ("g5.2xlarge", "g6.2xlarge"), ("subnet-1",))
    with pytest.raises(InputError, match="Did you mean 'gpu-spot'"):
        load_target("gpuspot")
