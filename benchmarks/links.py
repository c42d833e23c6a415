"""Time, bytes and quality of each way to synchronise, between two network namespaces on a limited link."""

import json
import shutil
import sys
from contextlib import ExitStack
from statistics import fmean

from benchmarks import product
from benchmarks.product import WORK, command_line, print_table
from tests.support.data import SHARED
from tests.support.hosts import HUB, NODES, Hosts, can_make_hosts
from trainshed.config.recipe import Sync
from trainshed.runs.forecast import Forecast, bits_per_second
from trainshed.runs.metrics_log import read_metrics
from trainshed.runs.result import Result
from trainshed.runs.timing import TimeUse
from trainshed.store import Location

STORE = WORK / "links"
MODES = {
    "allreduce": {},
    "average, 1": {"mode": "average", "every": 1},
    "average, 10": {"mode": "average", "every": 10},
    "average, 50": {"mode": "average", "every": 50},
    "diloco, 50": {"mode": "diloco", "every": 50},
}
MNIST = {"data.train": SHARED / "mnist/train-images-idx3-ubyte.gz", "data.test": None, "data.holdout": 5000}
MNIST |= {"train.steps": 1400, "train.validate_every": 50}
PTB = {"data.train": SHARED / "ptb/ptb.train.txt", "data.validation": SHARED / "ptb/ptb.valid.txt", "data.test": None}
PTB |= {"train.steps": 1000, "train.validation_batches": 100}


class Link:
    def __init__(self, stack):
        shutil.rmtree(STORE, ignore_errors=True)
        self.hosts = Hosts(stack, WORK / "scratch", {})
        self._target, self._runs = self.hosts.start_spark(), 0

    def run(self, recipe, settings, sync):
        """The result, the validation scores, and the bytes that a node's interface sent."""
        self._runs += 1
        line = [*command_line(recipe, settings | {"sync": sync}, 2, STORE, self._runs), "--target", self._target]
        before, command = self.hosts.sent_bytes(NODES[0]), self.hosts.start(HUB, *line)
        assert command.process.wait() == 0, command.output
        self.last_run = folder = Location(f"{STORE}/runs/{self._runs}")
        result = Result.model_validate(json.loads((folder / "result.json").read()))
        print(recipe, sync, result.validation, result.time.workers[0], result.time.payload, file=sys.stderr, flush=True)
        return result, read_metrics(folder, "validation"), self.hosts.sent_bytes(NODES[0]) - before


def step_seconds(result):
    """Without validation and snapshots."""
    workers = result.time.workers
    return fmean(sum(w.seconds[part] for part in ("data_wait", "compute", "sync")) / w.steps for w in workers)


def costs(result, sent):
    figures = result.time.workers[0]
    return [f"{step_seconds(result) * 1000:,.1f}", f"{figures.bytes_sent / 1e6:,.0f}", f"{sent / 1e6:,.0f}"]


def mnist_rows(link):
    link.hosts.limit_links("100mbit")
    for name, sync in MODES.items():
        result, scores, sent = link.run("mnist", MNIST, sync)
        step = next((line["step"] for line in scores if line["accuracy"] >= 0.98), None)
        reached = [step, f"{step * step_seconds(result):.1f}"] if step else ["not yet", ""]
        yield name, result, [*costs(result, sent), f"{scores[-1]['accuracy']:.2%}", *reached]


def ptb_rows(link):
    link.hosts.limit_links("100mbit")
    for name, sync in MODES.items():
        result, _, sent = link.run("ptb", PTB | {"train.steps": 50}, sync)
        yield name, result, [*costs(result, sent), f"{ptb_perplexity(sync):,.0f}"]


def ptb_perplexity(sync):
    """A step takes a second or more on the slow link, which changes no arithmetic, so this runs on one host."""
    return product.run("ptb", PTB | {"sync": sync})["validation"]["perplexity"]


def prediction_row(recipe, rate, name, result, earlier):
    predicted = Forecast.of(TimeUse.model_validate(earlier), bits_per_second(rate)).step_seconds(2, Sync(**MODES[name]))
    return [recipe, rate, name, f"{predicted * 1000:,.1f}", f"{step_seconds(result) * 1000:,.1f}"]


def main(_):
    if not (SHARED.is_dir() and can_make_hosts()):
        print(f"Skipped: limited links need root, iproute2, and MNIST and the Penn Treebank in {SHARED}.")
        return
    recipes = {
        "mnist": (mnist_rows, MNIST | {"train.steps": 300}, ["Accuracy", "98% at step", "98% after, s"]),
        "ptb": (ptb_rows, PTB | {"train.steps": 50}, ["Perplexity"]),
    }
    predictions = []
    with ExitStack() as stack:
        link = Link(stack)
        for recipe, (rows_of, short, quality) in recipes.items():
            # Predictions start from a run on one host, as a user's would.
            earlier = product.run(recipe, short)["time"]
            link.hosts.limit_links("1gbit")
            predictions.append(prediction_row(recipe, "1gbit", "allreduce", link.run(recipe, short, {})[0], earlier))
            rows = []
            for name, result, cells in rows_of(link):
                rows.append([name, *cells])
                if name in ("allreduce", "average, 10"):
                    predictions.append(prediction_row(recipe, "100mbit", name, result, earlier))
            print_table([f"{recipe}: mode, interval", "Step, ms", "MB sent", "MB on the wire", *quality], rows)
    print_table(["Recipe", "Link", "Mode", "Predicted step, ms", "Measured, ms"], predictions)
