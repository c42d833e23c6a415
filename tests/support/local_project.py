"""Runs the training loop inside the test's own process."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

from tests.support.commands import Project
from trainshed.config.target import load_target
from trainshed.data.shards.prepared import prepared_folder
from trainshed.launch.protocol import Job
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.snapshots import Snapshots
from trainshed.stages.plan import make_plan
from trainshed.stages.prepare.stage import prepare_data
from trainshed.store.lease import hold_lease

_PREPARED = {}
"""The files of each fingerprint that this process has prepared. Most tests train on the same few."""


def _prepared(spark, run):
    fingerprint = run.attempt.fingerprint
    folder = prepared_folder(run.store, fingerprint)
    if not folder.children():
        for name, data in _PREPARED.get(fingerprint, {}).items():
            (folder / name).write(data)
    prepared, reused = prepare_data(spark, run.recipe, run.store, run=run)
    if not reused:
        _PREPARED[fingerprint] = {name: (folder / name).read() for name in folder.children()}
    return prepared


def run_loop(job, collectives):
    from trainshed.training.build import build_model
    from trainshed.training.loop import Loop

    built = build_model(job)
    reporter = SimpleNamespace(during=lambda _: nullcontext(), note_progress=lambda: None, stop_requested=False)
    reporter.send = lambda event: None
    loop = Loop(job, collectives, built, reporter)
    loop.restore()
    loop.run()
    return built


class LocalProject(Project):
    """Trains as one worker inside the test's own process, which spares starting Spark and TensorFlow each time."""

    @contextmanager
    def job(self, spark, run_id, overrides=None, workers=1):
        """Plans and prepares a run, and gives its first worker's job."""
        recipe = load_recipe(self.recipe, overrides)
        # Tests take a model's first weights from a run of no steps.
        with mock.patch("trainshed.stages.plan._refuse_untrained"):
            plan = make_plan(recipe, load_target("local"), self.store, run_id, workers)
        with hold_lease(plan.folder) as lease:
            run = plan.begin()
            newest = Snapshots(run.folder).newest_verified()
            yield Job(
                kind="train",
                run_uri=run.folder.uri,
                lease=lease.number,
                prepared_uri=_prepared(spark, run).folder.uri,
                snapshot=newest and newest.step,
                gpu="none",
                peers=["alone"],
                scratch=str(self.recipe.parent),
            )

    def train(self, spark, run_id, overrides=None):
        from trainshed.training.distributed.collectives import Collectives

        with self.job(spark, run_id, overrides) as job:
            return run_loop(job, Collectives(job))

    def publish(self, built):
        """Writes a trained model's folder as a whole run would, and gives its model.keras."""
        from trainshed.inference.export import save_schema
        from trainshed.inference.keras_file import save_keras_file

        (folder := (built.run.folder / "model").local_path).mkdir()
        save_keras_file(built.parts.publish(), folder / "model.keras")
        save_schema(built.prepared, folder)
        return str(folder / "model.keras")
