import json
import shutil
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants

from tests.support.commands import Project
from tests.support.data import make_lmdb, pictures
from tests.support.preparing import table_of
from tests.support.pretrained import POSITIONS, reviews, text_model, vit
from trainshed.config.target import load_target
from trainshed.data.pretrained.stored import keep, place_of, verified_folder
from trainshed.data.synthetic import DataUnavailable, synthetic_data
from trainshed.emr.node_files import NodeFiles
from trainshed.errors import InputError, TrainshedError
from trainshed.project.recipe_file import load_recipe
from trainshed.stages.plan import check_plan, plan_run
from trainshed.stages.prepare.stage import prepare_data
from trainshed.training.images.batches import CentralViews

LOCAL = load_target("local")


@pytest.fixture
def project(tmp_path):
    text_model(tmp_path / "tiny")
    inputs = {"review": {"type": "text", "encoder": "tiny"}}
    data = {"train": reviews(tmp_path / "train.csv"), "label": "mood", "inputs": inputs}
    return Project(tmp_path, data=data, train={"steps": 1})


def recipe_with(project, **options):
    return load_recipe(project.recipe, {f"data.inputs.review.{key}": value for key, value in options.items()})


def planned(project, run_id="one", **options):
    return plan_run(recipe_with(project, **options), LOCAL, project.store, run_id, 1)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder `tiny` as hf://team/tiny, and records what is asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            repository, _, name = self.path.partition("/resolve/main/")
            file, known = tmp_path / "tiny" / name, repository == "/team/tiny"
            body = file.read_bytes() if known and file.is_file() else b""
            self.send_response(200 if body else 404)
            # The hub gives a reason, and a mirror may not.
            if not body and name != "preprocessor_config.json":
                self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        settings |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        yield SimpleNamespace(asked=asked, name="hf://team/tiny")
        server.shutdown()


def test_the_hub_is_asked_once_for_each_store(project, hub, spark):
    first = planned(project, encoder=hub.name)
    assert sum(path.endswith("/model.safetensors") for path in hub.asked) > 0
    hub.asked.clear()
    second = planned(project, "two", encoder=hub.name, max_length=5)
    prepared, _ = prepare_data(spark, second.recipe, project.store, run=second)
    assert (hub.asked, first.attempt.encoders) == ([], second.attempt.encoders)
    assert prepared.schema.inputs[0].declared == {"type": "text", "encoder": hub.name, "max_length": 5}


def test_a_plan_without_the_hubs_client_leaves_the_fetching_to_prepare(project, hub, spark, monkeypatch):
    monkeypatch.setattr("trainshed.data.pretrained.planning.find_spec", lambda _: None)
    run = planned(project, encoder=hub.name)
    assert hub.asked == []
    prepare_data(spark, run.recipe, project.store, run=run)
    assert (project.store / run.attempt.encoders["review"] / "manifest.json").is_file()


def test_what_the_hub_cannot_give_is_explained(project, hub, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no model hf://team/typo .* HF_TOKEN"):
        planned(project, encoder="hf://team/typo")
    text_model(tmp_path / "tiny", model_type="mpnet")
    with pytest.raises(InputError, match="of the kind 'mpnet'"):
        planned(project, encoder=hub.name)
    assert not any("safetensors" in path for path in hub.asked)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(TrainshedError, match=r"cannot be fetched .* into a folder") as raised:
        planned(project, encoder="hf://team/other")
    assert raised.value.exit_status == 1


def test_text_gets_the_encoders_special_tokens_and_padding_and_stays_within_its_positions(project, spark, tmp_path):
    (tmp_path / "train.csv").write_text(f"review,mood\nGood wörlds zzz,a\n,b\n{'bad ' * 30},b\n", encoding="utf-8")
    prepared, _ = prepare_data(
        spark, load_recipe(project.recipe, {"data.order": "source", "data.holdout": 0}), project.store
    )
    assert table_of(prepared)["input0"].to_pylist() == [
        [0, 4, 10, 11, 3, 2, *[1] * (POSITIONS - 6)],
        [0, 2, *[1] * (POSITIONS - 2)],
        [0, *[5] * (POSITIONS - 2), 2],
    ]


def test_an_lmdbs_images_get_the_encoders_size_and_colours(tmp_path, spark):
    images, labels = pictures(8, (4, 4, 3))
    images[:] = [10, 20, 30]
    inputs = {"image": {"type": "image", "encoder": vit(tmp_path / "vit")}}
    data = {"train": make_lmdb(tmp_path / "lmdb", images, labels), "inputs": inputs, "holdout": 0}
    project = Project(tmp_path, data=data, train={"steps": 1})
    prepared, _ = prepare_data(spark, load_recipe(project.recipe), project.store)
    stored = CentralViews(prepared.schema)({"image": np.array(table_of(prepared)["image"].to_pylist(), object)})[
        "image"
    ]
    assert (stored.shape, stored[0, 0, 0].tolist()) == ((8, 8, 8, 3), [30, 20, 10])
    for key, value in {"mean": "pixel", "scale": 0.5, "color": "bgr"}.items():
        with pytest.raises(InputError, match=f"its own normalisation. Remove transform.{key}"):
            check_plan(load_recipe(project.recipe, {f"transform.{key}": value}), LOCAL, 1)


def test_the_data_is_reused_however_the_encoder_is_tuned_and_not_once_it_has_changed(project, tmp_path):
    first = planned(project).attempt.fingerprint
    moved = str(shutil.copytree(tmp_path / "tiny", tmp_path / "moved"))
    tunings = [{"tune": "frozen"}, {"tune": "lora", "lora_rank": 2, "learning_rate": 0.1}, {"pretrained": False}]
    assert {planned(project, **each).attempt.fingerprint for each in (*tunings, {"encoder": moved})} == {first}
    text_model(tmp_path / "tiny", seed=1)
    assert planned(project).attempt.fingerprint != first


def test_a_sweep_may_vary_the_tuning_and_not_the_encoder(project):
    recipe = load_recipe(project.recipe, {"sweep": {"values": {"data.inputs.review.tune": ["full", "lorra"]}}})
    with pytest.raises(InputError, match="'tune' is 'lorra'"):
        check_plan(recipe, LOCAL, 1)
    with pytest.raises(InputError, match="cannot be swept"):
        load_recipe(project.recipe, {"sweep": {"values": {"data.inputs.review.encoder": ["a", "b"]}}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "team/tiny"}, "no folder with a config.json.*hf://NAME"),
        ({"encoder": None, "tune": "lora"}, "'tune' is for a pretrained encoder"),
        ({"encodr": "tiny"}, "Did you mean 'encoder'"),
        ({"lora_rank": 4}, "needs 'tune: lora'"),
        ({"tune": "frozen", "learning_rate": 0.1}, "does not learn"),
        ({"lowercase": False}, "its own tokenizer. Remove 'lowercase'"),
        ({"max_length": POSITIONS + 1}, f"takes 3 to {POSITIONS} tokens"),
        ({"type": "image"}, "is a bert model, which takes no image"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(project, options, message):
    with pytest.raises(InputError, match=message):
        planned(project, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", "{", "config.json is damaged"),
        ("config.json", {"model_type": "bert"}, "incomplete"),
        ("config.json", {"model_type": "bert", "hidden_act": "relu"}, "hidden_act: relu"),
        ("config.json", {"architecture": "convnext_tiny"}, "of the kind 'convnext_tiny'"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "pools by pooling_mode_lasttoken"),
    ],
)
def test_a_folder_that_will_not_do_is_refused(project, tmp_path, name, content, message):
    (file := tmp_path / "tiny" / name).parent.mkdir(exist_ok=True)
    file.unlink(missing_ok=True)
    if content:
        file.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=message):
        planned(project)


def test_a_tokenizer_that_outgrows_its_model_is_refused(project, tmp_path, spark):
    text_model(tmp_path / "tiny", vocab_size=5)
    with pytest.raises(InputError, match="an encoder of 5 subwords, whose tokenizer has 12"):
        prepare_data(spark, recipe_with(project), project.store)


def test_a_damaged_copy_is_never_used_and_is_fetched_again(store, tmp_path):
    source = str(text_model(tmp_path / "tiny"))
    keep(source, store, place := place_of(source))
    whole = (weights := store / place / "model.safetensors").read()
    weights.write(whole[:-4] + bytes(4))
    with pytest.raises(TrainshedError, match="does not match its checksum"):
        verified_folder(store / place, tmp_path / "scratch")
    keep(source, store, place)
    assert (verified_folder(store / place, tmp_path / "scratch") / weights.name).read_bytes() == whole
    weights.delete()
    with pytest.raises(InputError, match="is not the one that the run began with"):
        keep(str(text_model(tmp_path / "tiny", seed=1)), store, place)


def test_the_extra_is_needed_where_the_training_is(project, monkeypatch, tmp_path):
    monkeypatch.setattr("trainshed.system.extras.find_spec", lambda module: module != "keras_hub" or None)
    recipe, cluster = recipe_with(project), load_target("cpu")
    with pytest.raises(InputError, match=r"needs keras_hub.*\[pretrained\]"):
        check_plan(recipe, LOCAL, 1)
    check_plan(recipe, cluster, 1)
    with pytest.raises(DataUnavailable, match="'pretrained' is not installed"):
        synthetic_data(recipe, tmp_path, use_network=False)
    assert NodeFiles.gather(recipe, cluster.profile).files["extras.txt"] == b"train,pretrained\n"


def test_the_model_check_asks_no_hub(project, hub, tmp_path):
    with pytest.raises(DataUnavailable, match="hf://team/tiny is fetched only when a run starts"):
        synthetic_data(recipe_with(project, encoder=hub.name), tmp_path, use_network=True)
    assert hub.asked == []
