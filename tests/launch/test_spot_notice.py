"""The notice comes from a mock on loopback. Nothing here asks any other address."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.commands import run_stages_here
from tests.support.forked_workers import ForkLauncher
from trainshed.config.target import load_target
from trainshed.launch import spot_notice
from trainshed.launch.spot_notice import MOCK_PORT_VARIABLE, NOTICE_PATH, notice_service
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.run import Run
from trainshed.runs.snapshots import Snapshots
from trainshed.stages.context import StageContext
from trainshed.stages.plan import plan_run
from trainshed.store import Location
from trainshed.store.lease import hold_lease


class Metadata(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.asked += 1
        self._reply(200)

    def do_GET(self):
        allowed = self.path == NOTICE_PATH and self.headers["X-aws-ec2-metadata-token"] == "text"
        self._reply(200 if allowed and self.server.take_notice() else 404)

    def _reply(self, status):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"text")

    def log_message(self, *_):
        pass


@pytest.fixture
def metadata(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as server:
        server.asked, server.take_notice = 0, lambda: False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv(MOCK_PORT_VARIABLE, str(server.server_port))
        yield server
        server.shutdown()


class Market(ForkLauncher):
    """After each launch a node is away for a moment."""

    away = False

    def launch(self, *arguments):
        super().launch(*arguments)
        self.away = True

    def slots(self):
        away, self.away = self.away, False
        return super().slots() - away


def train(folder, target, launcher, **settings):
    recipe = load_recipe("digits", {"recovery.restarts": 0, "train.log_every": 10, **settings})
    run = plan_run(recipe, load_target("local"), Location(str(folder)), "one", 2)
    run = Run(run.folder, run.attempt.model_copy(update={"target": target}))
    with hold_lease(run.folder) as lease:
        run_stages_here(["prepare", "train"], StageContext(launcher, run, lease, threading.Event()))
    return run


def test_only_a_real_emr_node_would_ask_the_metadata_service(monkeypatch, tmp_path):
    assert notice_service() is None
    monkeypatch.setattr(spot_notice, "_METADATA_SERVICE", stand_in := ("127.0.0.1", 9))
    monkeypatch.setattr(spot_notice, "_ONLY_ON_EMR", info := tmp_path / "job-flow.json")
    monkeypatch.setattr(spot_notice.os, "environ", {})
    assert notice_service() is None
    info.write_text("{}")
    assert notice_service() == stand_in
    monkeypatch.setattr(spot_notice.os, "environ", {"AWS_EC2_METADATA_DISABLED": "true"})
    assert notice_service() is None


@pytest.mark.slow
def test_one_nodes_notice_makes_all_save_and_costs_no_restart_of_the_budget(metadata, tmp_path):
    settings = {"train.steps": 400, "snapshots.keep": 9}
    calm = train(tmp_path / "calm", load_target("local"), ForkLauncher(2), **settings)
    assert metadata.asked == 0

    notices, log = [True], tmp_path / "spot" / "runs" / "one" / "metrics.jsonl"
    metadata.take_notice = lambda: log.exists() and notices and notices.pop()
    spot = load_target("gpu-spot").model_copy(update={"gpus": False})
    run = train(tmp_path / "spot", spot, Market(2), **settings)
    saved = Snapshots(run.folder).committed_steps()
    assert (run.restarts(), len(set(saved) - set(Snapshots(calm.folder).committed_steps()))) == (1, 1)
    final, expected = (Snapshots(each.folder).read(400).state.sha256 for each in (run, calm))
    assert final == expected
