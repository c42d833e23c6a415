"""Reads a solver and the nets that it names, and checks them as far as is possible without the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trainshed.caffe.formats import prototxt, schema
from trainshed.caffe.formats.layer_types import DATA_TYPES
from trainshed.caffe.formats.prototxt import Outline
from trainshed.caffe.formats.schema import Message
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.net import Net, NetFile, net_from, parse_net
from trainshed.errors import InputError
from trainshed.store.location import Location, scheme_of

SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")
RATE_POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")

Redirect = Callable[[str], str]


@dataclass(frozen=True, eq=False)
class Solver:
    """A parsed and checked solver, with its TRAIN and TEST nets."""

    file: str
    text: str
    net_texts: Mapping[str, str]
    """Each net's prototxt, by its path as the solver writes it."""
    settings: Message
    """The solver's fields under Caffe's names, with Caffe's defaults."""
    type: str
    train: Net
    tests: tuple[Net, ...]
    """The TEST nets. Never empty: features and the published model need one even if the solver runs no test."""
    notes: tuple[str, ...]
    """Notes for the user on settings that have no effect."""

    @property
    def hdf5(self) -> bool:
        return schema.choice(self.settings, "snapshot_format") == "HDF5"

    @property
    def weights(self) -> list[str]:
        """The files to start from, as written. Later ones override earlier ones."""
        return [path.strip() for paths in self.settings.weights for path in paths.split(",") if path.strip()]

    def builder_args(self, redirect: Redirect = str) -> dict[str, Any]:
        """Returns the arguments of `trainshed.models.caffe.model:build`."""
        written = {each.mean_file for net in (self.train, self.test(0)) for each in data_layer(net).transforms}
        means = {
            path: find_file(path, Location.parse(self.file), redirect).uri for path in sorted(filter(None, written))
        }
        return {"solver": self.text, "nets": dict(self.net_texts), "means": means, "test_net": 0}

    def test(self, index: int) -> Net:
        if not 0 <= index < len(self.tests):
            raise InputError(f"{self.file} has no test net {index}. Choose from 0 to {len(self.tests) - 1}.")
        return self.tests[index]


def places(written: str, beside: Location) -> list[Location]:
    """Lists where a path in the solver `beside`, or in its nets, may lead, the likeliest first.

    Caffe reads from the working folder, which its examples expect to be some folder above the solver, and
    CaffeOnSpark ships files to one folder under their bare names.
    """
    relative = written.removeprefix("file:")
    if scheme_of(written) or relative.startswith(("/", "~")):
        return [Location.parse(written)]
    folders = [beside.parent]
    while folders[-1].local_path and folders[-1].parent != folders[-1]:
        folders.append(folders[-1].parent)
    nearby = [Location.parse(str(folder / relative)) for folder in folders]
    bare = beside.parent / relative.rstrip("/").rsplit("/", 1)[-1]
    return list(dict.fromkeys([nearby[0], Location.parse(relative), *nearby[1:], bare]))


def find_file(written: str, beside: Location, redirect: Redirect = str) -> Location:
    redirected = redirect(written)
    candidates = places(written, beside) if redirected == written else [Location.parse(redirected)]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    remedy = f"Correct the path, or give --source {written}=NEW."
    raise InputError(f"{beside} needs '{written}', but there is no {candidates[0]}. {remedy}")


def read_solver(file: Location, redirect: Redirect = str) -> Solver:
    """Reads a solver file and its nets. `redirect` turns a path as written into the one to use, or keeps it."""

    def read_net(written: str) -> tuple[str, str]:
        found = find_file(written, file, redirect)
        return str(found), prototxt.read_text(found)

    return parse_solver(prototxt.read_text(file), str(file), read_net)


def parse_solver(text: str, file: str, read_net: Callable[[str], tuple[str, str]]) -> Solver:
    """Parses and checks a solver's text. `read_net` returns the name and the text of the net at a path."""
    settings, outline = prototxt.parse(text, "Solver", file)
    _check(settings, outline, file)
    texts: dict[str, str] = {}

    def nets(field: str) -> list[NetFile]:
        written, inline = getattr(settings, field), getattr(settings, f"{field}_param")
        if field != "test_net":
            written, inline = [written] if settings.HasField(field) else [], [inline]
        found = [net_from(*pair, file) for pair in zip(inline, outline.all(f"{field}_param"), strict=False)]
        for path in written:
            name, texts[path] = read_net(path)
            found.append(parse_net(texts[path], name))
        return found

    general, for_training, for_tests = nets("net"), nets("train_net"), nets("test_net")
    train = (general + for_training)[0].select("TRAIN", settings.train_state)
    for_tests += general * (len(settings.test_iter) - len(for_tests))
    states = list(settings.test_state) or [None] * len(for_tests)
    tests = [net.select("TEST", state) for net, state in zip(for_tests, states, strict=True)]
    tests = tests or [_implied_test(train, (general + for_training)[0], settings.train_state)]
    for net in (train, *tests):
        data_layer(net)
        net.check_connections()
    notes = [note for net in general + for_training + for_tests for note in net.notes]
    mirrored = [data.layer for data in map(data_layer, tests) if any(each.mirror for each in data.transforms)]
    notes += [layer.remark("mirrors at random, which is done only in training here.", "mirror") for layer in mirrored]
    if (dummy := data_layer(train).layer).type == "DummyData":
        notes.append(dummy.remark("is the only data layer, so data.train fills its tops, and not its fillers."))
    unused = [name for name in ("device_id", "debug_info", "layer_wise_reduce") if settings.HasField(name)]
    notes += [f"{file}, line {outline.line_of(name)}: {name} has no effect here." for name in unused]
    kind = SOLVER_TYPES[settings.solver_type] if settings.HasField("solver_type") else settings.type
    return Solver(file, text, texts, settings, kind, train, tuple(tests), tuple(dict.fromkeys(notes)))


def _implied_test(train: Net, file: NetFile, train_state: Message) -> Net:
    state = schema.new("State")
    state.MergeFrom(train_state)
    state.phase = "TEST"
    test = file.select("TEST", state)
    return test if any(layer.type in DATA_TYPES for layer in test.layers) else replace(train, phase="TEST")


def _check(solver: Message, outline: Outline, file: str) -> None:
    def require(holds: bool, field: str, text: str) -> None:
        if not holds:
            raise InputError(f"{file}, line {outline.line_of(field)}: {text}")

    def one_of(field: str, known: tuple[str, ...]) -> None:
        value = getattr(solver, field)
        problem = f"{field} '{value}' is not supported" if value else f"{field} is missing"
        require(value in known, field, f"{problem}. Use one of {', '.join(known)}.")

    named = [name for name in ("net", "net_param", "train_net", "train_net_param") if solver.HasField(name)]
    require(len(named) == 1, "net", "give exactly one of net, net_param, train_net and train_net_param.")
    listed, tests = len(solver.test_net) + len(solver.test_net_param), len(solver.test_iter)
    enough = tests >= listed if named[0].startswith("net") else tests == listed
    require(enough, "test_iter", f"there are {tests} test_iter for {listed} test nets. Give one for each.")
    require(len(solver.test_state) in (0, tests), "test_state", "give one test_state for each test_iter, or none.")
    both = solver.HasField("type") and solver.HasField("solver_type")
    require(not both, "solver_type", "type and solver_type are both set. Keep type.")
    one_of("type", SOLVER_TYPES)
    one_of("lr_policy", RATE_POLICIES)
    one_of("regularization_type", ("L2", "L1"))
    for name in ("base_lr", "max_iter", "test_interval", "display", "snapshot", "delta"):
        require(getattr(solver, name) >= 0, name, f"{name} is negative. Give 0 or more.")
    require(min(solver.test_iter, default=0) >= 0, "test_iter", "test_iter is negative. Give 0 or more.")
    needed = {"step": ("stepsize",), "poly": ("max_iter",)}.get(solver.lr_policy, ())
    for name in ("iter_size", "average_loss", *needed):
        require(getattr(solver, name) > 0, name, f"{name} is {getattr(solver, name)}. Give 1 or more.")
    kind = SOLVER_TYPES[solver.solver_type] if solver.HasField("solver_type") else solver.type
    require(
        kind not in ("AdaGrad", "RMSProp") or not solver.momentum, "momentum", f"{kind} has no momentum. Remove it."
    )
    for name in {"RMSProp": ("rms_decay",), "Adam": ("momentum", "momentum2")}.get(kind, ()):
        require(0 <= getattr(solver, name) < 1, name, f"{name} is out of range. Give at least 0 and less than 1.")
    require(not solver.snapshot_diff, "snapshot_diff", "snapshot_diff is not supported. Remove it.")
