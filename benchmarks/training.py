"""The training speed of trainshed and its peers, in turns, on the same model, batch and cores."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from statistics import median

from benchmarks import inputs, product
from benchmarks.product import CORES, WORK, print_table, spread
from trainshed.system.worker_environment import worker_environment

PEERS = Path(__file__).parent / "peers"
ENVIRONMENTS = {
    "trees": ["python=3.12", "catboost", "lightgbm", "pandas", "scikit-learn"],
    "torch": ["pytorch-cpu=2.14.1", "numpy"],
    "transformers": ["pytorch-cpu=2.14.1", "transformers", "peft", "seqeval"],
    "torch-gpu": ["pytorch-gpu=2.14.1", "numpy"],
    "horovod": ["horovod=0.28.1", "tensorflow=2.15.0=cpu*"],
}
# The samples in a worker's batch, and the MFLOP that one costs.
MODELS = {"lenet": (64, 13), "lstm": (400, 16)}
# Long enough to pass a snapshot.
_SECONDS = 40
_PEAK = """
import time, tensorflow as tf
matrix = tf.random.normal((2048, 2048))
def seconds():
    began = time.perf_counter()
    (matrix @ matrix).numpy()
    return time.perf_counter() - began
print("gflops", 2 * 2048**3 / min(seconds() for _ in range(10)) / 1e9)
"""


def environment(name):
    prefix = WORK / name
    if not (prefix / "bin" / "python").exists():
        subprocess.run(["micromamba", "create", "-qyp", prefix, "-c", "conda-forge", *ENVIRONMENTS[name]], check=True)
    return prefix / "bin"


@cache
def steps_of(model):
    """From a short trial, because processors differ threefold."""
    speed = product.run(*settings_of(model, steps=200))["samples_per_second"]
    return round(_SECONDS * speed / (2 * MODELS[model][0]))


def settings_of(model, steps=None):
    common = {"data.test": None, "data.validation": None, "train.weight_decay": 0}
    common |= {"train.steps": steps or steps_of(model)}
    common |= {"train.optimizer": {"name": "sgd", "args": {"momentum": 0.9}}, "train.learning_rate": 0.01}
    common |= {"train.lr_schedule": {}, "train.clip_norm": None, "snapshots.every_minutes": 0.5}
    if model == "lenet":
        images = inputs.noisy_lmdb(WORK / "digits", 60_000, (28, 28, 1))
        return "mnist", common | {"data.train": images, "train.worker_batch_size": 64}
    text = inputs.zipf_text(WORK / "words.txt", 5_000_000, 12_000)
    return "ptb", common | {"data.train": text, "train.worker_batch_size": 20}


def ours(model, results, workers=2, changes=None):
    recipe, settings = settings_of(model)
    results.append(product.run(recipe, settings | (changes or {}), workers))
    return results[-1]["samples_per_second"]


def unrelated_pair(model):
    """Two workers that share nothing but the machine, which shows what using its second core costs."""
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(product.run, *settings_of(model), workers=1, first_core=core) for core in range(2)]
    return sum(run.result()["samples_per_second"] for run in runs)


def peer(script, model, python=(sys.executable,), variables=None, launches_itself=False):
    with ExitStack() as stack:
        ports = [str(stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]) for _ in CORES]
    shared = {"BENCH_CORES": ",".join(map(str, CORES)), "BENCH_PORTS": ",".join(ports), "OMP_NUM_THREADS": "1"}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": ports[0], "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    line = [*python, PEERS / script, model, steps_of(model) // 2]
    ranks = [shared | (variables or {}) | {"RANK": str(rank)} for rank in range(1 if launches_itself else 2)]
    return product.figure_from("samples_per_second", [(line, own) for own in ranks])


def main(rounds):
    torch, horovod, results = environment("torch"), environment("horovod"), {model: [] for model in MODELS}
    tuned, mpirun = worker_environment(1, [], str(WORK)), [horovod / "mpirun", "-n", 2, horovod / "python"]
    peers = {
        "TensorFlow's stock loop": partial(peer, "stock_loop.py"),
        "PyTorch DDP": partial(peer, "torch_ddp.py", python=[torch / "python"]),
        "Horovod": partial(peer, "horovod_loop.py", python=mpirun, launches_itself=True),
    }
    loops = {
        "trainshed": lambda model: ours(model, results[model]),
        "trainshed, over TCP": lambda model: ours(model, [], changes={"sync.shared_memory": False}),
        "trainshed, averaging every 10 steps": lambda model: ours(model, [], changes={"sync.mode": "average"}),
        "trainshed, one worker on one core": lambda model: ours(model, [], workers=1),
        "trainshed, two such runs side by side": unrelated_pair,
        "The stock loop with our variables": partial(peer, "stock_loop.py", variables=tuned),
        **peers,
    }
    speeds = {model: {name: [] for name in loops} for model in MODELS}
    for _ in range(rounds):
        for model in MODELS:
            for name, loop in loops.items():
                speeds[model][name].append(loop(model))
                print(f"{model}, {name}: {speeds[model][name][-1]:,.0f}", file=sys.stderr, flush=True)
    peak = product.figure_from("gflops", [(["taskset", "-c", CORES[0], sys.executable, "-c", _PEAK], tuned)])
    print(f"One core multiplies matrices at {peak:.0f} GFLOP/s.\n")

    def cells(model, name):
        share = median(speeds[model][name]) * MODELS[model][1] / 1000 / peak / (1 if "one core" in name else 2)
        return [spread(speeds[model][name]), f"{share:.0%}"]

    rows = [[name, *cells("lenet", name), *cells("lstm", name)] for name in loops]
    print_table(["Loop", "LeNet, images/s", "Of peak", "LSTM, tokens/s", "Of peak"], rows)
    measures = [
        _measures({name: median(found) for name, found in speeds[m].items()}, peers, results[m]) for m in MODELS
    ]
    print_table(["Measure", "LeNet", "LSTM"], [[name, *(column[name] for column in measures)] for name in measures[0]])


def _measures(speed, peers, results):
    def worst_share(activity):
        workers = [worker["seconds"] for result in results for worker in result["time"]["workers"]]
        return f"{max(seconds[activity] / sum(seconds.values()) for seconds in workers):.1%}"

    twice_one, fastest = 2 * speed["trainshed, one worker on one core"], max(speed[name] for name in peers)
    return {
        "Against the fastest peer": f"{speed['trainshed'] / fastest:.2f} times",
        "The same, over TCP": f"{speed['trainshed, over TCP'] / fastest:.2f} times",
        "Efficiency with all-reduce": f"{speed['trainshed'] / twice_one:.0%}",
        "Efficiency with averaging": f"{speed['trainshed, averaging every 10 steps'] / twice_one:.0%}",
        "Efficiency of unrelated runs": f"{speed['trainshed, two such runs side by side'] / twice_one:.0%}",
        "Waiting for data, at worst": worst_share("data_wait"),
        "Stalls for snapshots, at worst": worst_share("snapshots"),
    }
