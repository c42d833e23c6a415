import pytest
import yaml

from tests.support.preparing import recipe_of
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.runs.run import run_folder
from trainshed.store import Location


@pytest.mark.parametrize(
    "keys",
    [
        {"data.train": "https://me:hunter2@example.com/a.txt"},
        {"data.train": "s3a://AKIA:hunter2@bucket/a.txt"},
        {"data.test": ["https://example.com/a.txt?X-Amz-Signature=hunter2"]},
        {"requirements": ["mine @ git+https://hunter2@example.com/mine.git"]},
        {"model.args.api_key": "hunter2"},
        {"train.callbacks": [{"name": "a:b", "args": {"password": "hunter2"}}]},
        {"mlflow.password": "hunter2"},
    ],
)
def test_a_secret_in_a_recipe_is_refused_and_not_repeated(keys):
    with pytest.raises(InputError, match="stored with the run") as refusal:
        recipe_of({"data.train": "x"} | keys)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "keys",
    [
        {"spark": {"spark.hadoop.fs.s3a.secret.key": "hunter2"}},
        {"spark": {"spark.executorEnv.AWS_SECRET_ACCESS_KEY": "hunter2"}},
        {"emr": {"configurations": [{"Classification": "hive-site", "Properties": {"ConnectionPassword": "hunter2"}}]}},
        {"emr": {"bootstrap": [{"path": "s3://b/x.sh", "args": ["--password=hunter2"]}]}},
    ],
)
def test_a_secret_in_a_target_is_refused_and_not_repeated(tmp_path, keys):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": "gpu"} | keys))
    with pytest.raises(InputError, match="stored with the run") as refusal:
        load_target(str(tmp_path / "mine.yaml"))
    assert "hunter2" not in str(refusal.value)


def test_a_secret_in_the_store_is_refused():
    with pytest.raises(InputError, match="'--store' holds a password"):
        run_folder(Location.parse("s3a://AKIA:hunter2@bucket/store"), "run")


def test_what_only_looks_like_one_is_accepted():
    requirements = ["a @ git+https://${TOKEN}@example.com/a.git@v1", "b @ git+ssh://git@example.com/b.git"]
    keys = {"data.train": "s3://bucket/secret/me@home.txt", "model.args.end_token": "<e>", "requirements": requirements}
    assert recipe_of(keys).requirements == tuple(requirements)
