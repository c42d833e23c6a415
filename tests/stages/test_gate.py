"""Collecting: the quality gate, `latest` and MLflow."""

import pytest

from tests.support.commands import in_process
from tests.support.projects import image_recipe
from trainshed.config.recipe import Gate
from trainshed.errors import InputError
from trainshed.runs.lookup import named_run
from trainshed.runs.promotion import Latest, history_of, read_latest
from trainshed.runs.promotion_rules import by_default, by_gate
from trainshed.runs.run import Outcome
from trainshed.runs.stage_results import Comparison, EvaluateResult, TrainResult
from trainshed.runs.versions import keep_version
from trainshed.stages.collect import collect
from trainshed.stages.starting_model import latest_model
from trainshed.store import Location
from trainshed.store.records import StoredFile


@pytest.fixture
def finish(spark, local_project, tmp_path):
    """Trains for real, and takes the score that the test wants."""
    project = local_project(**image_recipe(tmp_path, steps=2))

    def collected(run_id, accuracy, settings, scheduled=False):
        run, weights = project.train(spark, run_id, settings).run, str(accuracy).encode()
        (run.attempt_folder / "model/model.keras").write(weights)
        model = {"weights_sha256": weights.hex(), "model_files": [StoredFile.of("model.keras", weights)]}
        run.record("prepare", Outcome())
        run.record("train", Outcome.of(TrainResult(steps=2, model_step=2)))
        scores, comparison = {"samples": 9, "loss": 1, "accuracy": accuracy}, None
        if latest := read_latest(run.store, "recipe"):
            comparison = Comparison(latest=latest.weights_sha256, ours=scores, theirs=latest.scores["test"])
        judged = {"baselines": {"test": {"accuracy": 0.25}}, "beats_baseline": {"test": accuracy > 0.25}}
        run.record("evaluate", Outcome.of(EvaluateResult(**model, **judged, test=scores, comparison=comparison)))
        return run, collect(run, scheduled=scheduled)

    return collected


def test_only_a_model_that_passes_and_beats_the_latest_is_published(finish):
    gate = {"gate": {"metric": "accuracy", "threshold": 0.5, "beat_latest": True}}
    for run_id, accuracy, reason, latest in (
        ("a", 0.4, "misses the threshold of 0.5", None),
        ("b", 0.5, None, "b"),
        ("c", 0.7, None, "c"),
        ("d", 0.7, "does not beat the 0.7 of run c", "c"),
        ("c", 0.6, "does not beat the 0.7 of run c", "c"),
    ):
        run, result = finish(run_id, accuracy, gate)
        assert (result.status, result.published) == ("succeeded", reason is None)
        assert reason is None or reason in result.declined
        assert getattr(read_latest(run.store, "recipe"), "run_id", None) == latest
        assert (run.model_folder / "model.keras").read() == str(accuracy).encode()
        assert collect(run).published == result.published
        assert result.promotion.moved == result.published
    assert (run.folder / "model/model.keras").read() == b"0.7"
    assert not (run.store / "runs/d/model").children()


def test_a_model_that_was_compared_with_another_than_the_latest_is_declined():
    def pointer(run_id, accuracy):
        return Latest(run_id=run_id, model="", weights_sha256=run_id, scores={"test": {"accuracy": accuracy}})

    gate, ours, current = Gate(metric="accuracy", beat_latest=True), pointer("a", 0.9), pointer("c", 0.5)
    for stale in (None, Comparison(latest="b", ours={"accuracy": 0.9}, theirs={"accuracy": 0.1})):
        evaluated = EvaluateResult(weights_sha256="a", model_files=[], comparison=stale)
        for verdict in (by_gate(gate, "test", "max", ours, current, evaluated), by_default(ours, current, evaluated)):
            assert (verdict.has_earned_it, "Run c became the latest after" in verdict.reason) == (False, True)


@pytest.mark.parametrize(
    ("scores", "words"), [({}, "has no score"), ({"loss": 0.1}, "may have trained on its held-out")]
)
def test_a_score_that_is_missing_or_in_doubt_earns_nothing(scores, words):
    ours = Latest(run_id="a", model="", weights_sha256="a", scores={"test": {}, "validation": scores})
    verdict = by_default(ours, None, EvaluateResult(weights_sha256="a", model_files=[], has_unknown_rows=True))
    assert (verdict.has_earned_it, words in verdict.reason) == (False, True)


def test_a_scheduled_guess_is_published_but_becomes_latest_only_if_the_recipe_opts_out(finish):
    assert finish("good", 0.9, {}, scheduled=True)[1].promotion.moved
    run, result = finish("guess", 0.2, {}, scheduled=True)
    assert (result.published, result.promotion.moved, read_latest(run.store, "recipe").run_id) == (True, False, "good")
    for text in (result.promotion.reason, (run.folder / "report.html").read().decode()):
        assert "latest:recipe does not move. On the test data the model (accuracy 20.00%) is no better" in text
    assert finish("forced", 0.2, {"gate": {}}, scheduled=True)[1].promotion.moved


def test_latest_keeps_its_model_when_the_run_goes_on_and_promote_rolls_back(finish):
    gate = {"gate": {"metric": "accuracy", "threshold": 0.5}}
    store = finish("a", 0.9, gate)[0].store

    def latest():
        models = named_run("latest:recipe", store.uri).model_folder, Location(read_latest(store, "recipe").model)
        (content,) = {(folder / "model.keras").read() for folder in models}
        assert Location(latest_model(store, "recipe")).read() == content
        return float(content)

    finish("a", 0.1, gate)
    assert latest() == 0.9
    finish("a", 0.2, {})
    assert latest() == 0.9
    finish("b", 0.3, gate)
    in_process("promote", "b", "--store", store)
    assert latest() == 0.3
    newest, first = in_process("models", "recipe", "--store", store).splitlines()[1:]
    assert (newest.endswith("accuracy 30.00%  latest"), first.endswith("accuracy 90.00%")) == (True, True)
    in_process("promote", first.split()[0], "--store", store)
    assert latest() == 0.9
    assert "accuracy 90.00%" in in_process("show", "latest:recipe", "--store", store)
    assert [each.run_id for each in history_of(store, "recipe")] == ["a", "b", "a"]


def test_a_pointer_without_a_version_holds_until_its_run_goes_on(finish):
    run, _ = finish("a", 0.9, {"gate": {"threshold": 9}})
    (run.folder / "versions").delete()
    listed = in_process("models", "recipe", "--store", run.store).splitlines()[1].split()[0]
    # What a copy that was cut short leaves.
    (Location(read_latest(run.store, "recipe").model) / "model.keras").write(b"0.")
    for name in ("latest:recipe", listed):
        assert named_run(name, run.store.uri).folder == run.folder
    assert Location(latest_model(run.store, "recipe")).read() == b"0.9"
    finish("a", 0.2, {})
    with pytest.raises(InputError, match="has been resumed since"):
        named_run("latest:recipe", run.store.uri)
    with pytest.raises(InputError, match="has been resumed since"):
        latest_model(run.store, "recipe")
    with pytest.raises(InputError, match="has no model"):
        named_run(listed, run.store.uri)


def test_a_collector_that_has_lost_its_turn_leaves_latest_alone(finish, monkeypatch):
    def slowly(run, *arguments):
        keep_version(run, *arguments)
        leases = run.store / "latest/_turns/recipe/leases"
        (leases / "000001.json").copy_to(leases / "000002.json")

    monkeypatch.setattr("trainshed.stages.collect.keep_version", slowly)
    run, result = finish("a", 0.9, {"gate": {"threshold": 9}})
    assert (result.status, read_latest(run.store, "recipe")) == ("failed", None)


def test_a_run_by_hand_without_a_gate_leaves_latest_alone(finish):
    run, result = finish("a", 0.1, {})
    assert result.published
    assert read_latest(run.store, "recipe") is None


@pytest.mark.slow
def test_mlflow_gets_parameters_metrics_and_the_model_once(finish, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    from mlflow import MlflowClient

    run, _ = finish("a", 0.75, {"mlflow.experiment": "trials", "mlflow.register_as": "churn"})
    collect(run)
    client = MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("trials").experiment_id])
    assert (tracked.info.run_name, tracked.info.status) == ("a", "FINISHED")
    assert (tracked.data.params["train.batch_size"], tracked.data.metrics["test/accuracy"]) == ("32", 0.75)
    assert [point.step for point in client.get_metric_history(tracked.info.run_id, "train/loss")] == [1, 2]
    assert [file.path for file in client.list_artifacts(tracked.info.run_id, "model")] == [
        "model/manifest.json",
        "model/model.keras",
    ]
    finish("b", 0.8, {"mlflow.register_as": "churn"})
    versions = sorted(client.search_model_versions("name = 'churn'"), key=lambda each: int(each.version))
    assert [each.tags["trainshed.weights_sha256"] for each in versions] == [b"0.75".hex(), b"0.8".hex()]
    assert versions[0].source == f"{tracked.info.artifact_uri}/model"
    finish("guess", 0.1, {"mlflow.register_as": "churn"})
    assert len(client.search_model_versions("name = 'churn'")) == 2
    for promoted, weights in (("a", "0.75"), ("guess", "0.1")):
        in_process("promote", promoted, "--store", run.store)
        newest = max(client.search_model_versions("name = 'churn'"), key=lambda each: int(each.version))
        assert (Location.parse(newest.source) / "model.keras").read().decode() == weights
