from io import BytesIO
from zipfile import ZipFile

import pytest
import yaml

from tests.support.preparing import recipe_of
from trainshed.config.code_refs import check_code, pack_code
from trainshed.config.target import load_target
from trainshed.config.user_code import code_for_serving
from trainshed.errors import InputError
from trainshed.runs.run import run_folder
from trainshed.runs.serving import for_serving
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
        {"train.callbacks": [{"name": "a:b", "args": {"token": "hunter2"}}]},
        {"train.callbacks": [{"name": "a:b", "args": {"database": "postgresql://me:hunter2@db.invalid/runs"}}]},
        {"model.args.chat": "xoxb-" + "hunter2" * 4},
        {"train.script": "a.py", "train.args": ["--epochs", 3, "--password", "hunter2"]},
        {"train.script": "a.py", "train.args": ["--api-key=hunter2"]},
        {"train.script": "a.py", "train.args": {"hf-token": "hunter2"}},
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
    keys["model.args.api_key"] = "CHAT_API_KEY"
    assert recipe_of(keys).requirements == tuple(requirements)


def checked_code(folder, line):
    (folder / "hooks.py").write_text("import settings\n")
    (folder / "settings.py").write_text(f'"""Like https://me:password@example.com."""\n{line}\n')
    check_code(recipe_of({"data.train": "x", "model.folder": folder, "train.callbacks": ["hooks:notify"]}))


@pytest.mark.parametrize(
    "line",
    [
        'DB_PASSWORD = "hunter2"',
        'connect(user="me", password="hunter2")',
        'HEADERS = {"Authorization": "Bearer hunter2"}',
        'os.environ["HF_TOKEN"] = "hunter2"',
        'connect("mysql://me:hunter2@db.invalid/runs")',
        f'CHAT = "ghp_{"hunter2" * 5}"',
    ],
)
def test_a_secret_in_code_that_would_be_stored_is_refused_by_its_line(tmp_path, line):
    with pytest.raises(InputError, match=r"settings\.py, line 2: .* environment variable") as refusal:
        checked_code(tmp_path, line)
    assert "hunter2" not in str(refusal.value)


def test_code_that_only_fetches_a_secret_is_accepted(tmp_path):
    lines = ['password = os.environ["DB_PASSWORD"]', 'url = f"mysql://me:{password}@db"', 'LABEL_KEY = "clicked"']
    lines += ['pad_token = "padding"', 'token = "<|end|>"', 'query = "a?token={}".format(b)', 'secret = "/run/secret"']
    assert checked_code(tmp_path, "\n".join(lines)) is None


def test_a_model_holds_only_the_code_and_the_settings_that_serving_needs(tmp_path):
    sources = {"kinds": "import units", "units": "", "hooks": "import chat", "chat": "", "tidy": "", "net": ""}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    data = {"train": "x", "label": "y", "inputs": {"a": "kinds:Length"}, "prepare": "tidy:rows"}
    model = {"builder": "net:build", "folder": tmp_path, "args": {"room": "ours"}}
    callbacks = [{"name": "hooks:notify", "args": {"room": "ours"}}]
    recipe = recipe_of({"data": data, "model": model, "train.callbacks": callbacks, "description": "ours"})
    assert ZipFile(BytesIO(code_for_serving(recipe, pack_code(recipe)))).namelist() == ["kinds.py", "units.py"]
    assert "ours" not in for_serving(recipe).model_dump_json()
    assert (for_serving(recipe).data, for_serving(recipe).takes_dict) == (recipe.data, True)
