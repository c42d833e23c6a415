"""Two hosts on a 1 Gbit/s link: against PyTorch DDP, with a stand-in GPU, and with a large embedding."""

import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import inputs, product
from benchmarks.links import Link, step_seconds
from benchmarks.product import CORES, WORK, print_table, spread
from benchmarks.training import PEERS, environment
from tests.support.hosts import NODES, can_make_hosts
from trainshed.runs.snapshots import Snapshots

_STEPS = 40
# The samples in a step of both workers.
SAMPLES = {"resnet18": 32, "transformer": 2048}


def recipe_for(builder, data, module="networks", **train):
    model = {"builder": f"{module}:{builder}", "folder": Path(__file__).parent / "models"}
    plain = {"steps": _STEPS, "optimizer": {"name": "sgd", "args": {"momentum": 0.9}}, "learning_rate": 0.01}
    settings = {"data": data, "model": model, "train": plain | train}
    (file := WORK / f"{builder}.yaml").write_text(product.as_json(settings))
    return str(file)


def against_ddp():
    images = {"train": inputs.noisy_lmdb(WORK / "colour", 4000, (32, 32, 3))}
    text = {"train": inputs.zipf_text(WORK / "words.txt", 5_000_000, 12_000), "vocab_size": 10_000}
    adamw = {"optimizer": {"name": "adamw"}, "learning_rate": 0.001, "sequence_length": 64}
    return {
        "resnet18": recipe_for("resnet18", images, worker_batch_size=16),
        "transformer": recipe_for("transformer", text, worker_batch_size=16, **adamw),
    }


def ddp_speed(link, model, wire):
    shared = {"BENCH_CORES": ",".join(map(str, CORES)), "BENCH_WIRE": wire, "OMP_NUM_THREADS": 1, "WORLD_SIZE": 2}
    shared |= {"MASTER_ADDR": NODES[0], "MASTER_PORT": 29500, "GLOO_SOCKET_IFNAME": "eth0"}
    line = [*(f"{name}={value}" for name, value in shared.items()), environment("torch") / "python"]
    line += [PEERS / "torch_ddp.py", model, _STEPS - 10]
    ranks = [link.hosts.start(node, "env", f"RANK={rank}", *line) for rank, node in enumerate(NODES)]
    assert not any(rank.process.wait() for rank in ranks), ranks[0].output
    return float(ranks[0].output.rpartition("samples_per_second ")[2].split()[0])


def compare(link, rounds):
    speeds = {}
    for _ in range(rounds):
        for model, recipe in against_ddp().items():
            for wire, sync in (("float32", {}), ("float16", {"compression": "float16"})):
                ours, theirs = speeds.setdefault((model, wire), ([], []))
                ours.append(SAMPLES[model] / step_seconds(link.run(recipe, {}, sync)[0]))
                theirs.append(ddp_speed(link, model, wire))
                print(model, wire, ours, theirs, file=sys.stderr, flush=True)
    rows = [
        [*case, spread(ours, ",.1f"), spread(theirs, ",.1f"), f"{median(ours) / median(theirs):.2f}"]
        for case, (ours, theirs) in speeds.items()
    ]
    print_table(["Model", "On the wire", "trainshed, samples/s", "PyTorch DDP", "Times DDP"], rows)


def _sleeper():
    images = {"train": inputs.noisy_lmdb(WORK / "colour", 4000, (32, 32, 3))}
    return recipe_for("sleeper", images, "stand_in", worker_batch_size=1), {"transform.crop": 4, "train.steps": 20}


def compilation(link):
    """`train.jit`, where the stand-in's compiled step takes half of its plain one's 0.8 s."""
    (recipe, small), rows = _sleeper(), []
    settings = small | {"model.args.seconds": 0.8, "model.args.compiles": True, "train.steps": 12, "data.holdout": 0}
    for rate in ("500mbit", "10gbit"):
        link.hosts.limit_links(rate)
        plain, whole, auto = (
            step_seconds(link.run(recipe, settings | {"train.jit": jit}, {})[0]) for jit in (False, True, "auto")
        )
        way = Snapshots(link.last_run).newest_verified().compilation.way
        rows.append([rate, *(f"{1000 * each:.0f}" for each in (plain, whole, auto)), way])
        rows[-1].append(f"{auto / min(plain, whole):.2f}")
    print_table(["Link", "false, ms a step", "true", "auto", "Its choice", "Times the better"], rows)


def overlap(link):
    """The link's time is what it adds to a step that does not sleep. The stand-in then sleeps for as long."""
    recipe, small = _sleeper()

    def alone(seconds):
        worker = product.run(recipe, small | {"model.args.seconds": seconds}, workers=1)["time"]["workers"][0]
        return worker["seconds"]["compute"] / worker["steps"]

    def linked(seconds):
        return step_seconds(link.run(recipe, small | {"model.args.seconds": seconds}, {})[0])

    on_link = linked(0) - alone(0)
    compute, both = alone(on_link), linked(on_link)
    figures = [f"{each * 1000:.0f}" for each in (compute, on_link, both)]
    print_table(
        ["Computing, ms", "The link, ms", "A step, ms", "Hidden"],
        [[*figures, f"{(compute + on_link - both) / on_link:.0%}"]],
    )


def embeddings(link):
    times = {}
    for rows in (10**5, 10**7):
        columns = dict.fromkeys(inputs.NUMBERS, "number") | {
            name: {"type": "id", "buckets": rows} for name in inputs.IDS
        }
        data = {"train": inputs.click_table(WORK / "clicks-small", 100_000), "inputs": columns, "label": "clicked"}
        train = {"steps": 400, "optimizer": {"name": "adam"}, "learning_rate": 0.001, "embedding_update": "rows"}
        recipe = recipe_for("clicks", data, worker_batch_size=512, **train)
        times[rows] = step_seconds(link.run(recipe, {"model.args.rows": rows}, {})[0])
    rows = [[f"{size:,}", f"{seconds * 1000:.1f}", f"{seconds / times[10**5]:.2f}"] for size, seconds in times.items()]
    print_table(["Rows of the embedding", "Step, ms", "Times the first"], rows)


def main(rounds):
    if not can_make_hosts():
        print("Skipped: limited links need root and iproute2.")
        return
    with ExitStack() as stack:
        link = Link(stack)
        link.hosts.limit_links("1gbit")
        compare(link, rounds)
        overlap(link)
        embeddings(link)
        compilation(link)
