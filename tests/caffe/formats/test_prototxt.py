"""Reading solvers and nets: what is understood, and what is refused by name and line."""

import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.caffe import probes
from tests.caffe.harness import CASES
from tests.caffe.probes import conv, dense, layer, pool, reshape
from trainshed.caffe.formats import prototxt
from trainshed.caffe.formats.schema import choice
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.data_tops import Transform
from trainshed.caffe.graph.net import parse_net
from trainshed.caffe.graph.solver import parse_solver, read_solver
from trainshed.caffe.graph.wiring import wire, wire_solver
from trainshed.errors import InputError
from trainshed.store.location import Location

STORED = (20, 16, 3)
DATA = probes.data()
RATE = 'base_lr: 0.1 lr_policy: "fixed"\n'
quickly = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def solver_of(text, net=probes.PLAIN):
    return parse_solver(text, "solver.prototxt", lambda path: (path, net))


def wiring_of(text):
    return wire(parse_net(text, "net.prototxt").select("TRAIN"), STORED)


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        (
            layer("Python", "data", "y", "python_param { module: 'm' }"),
            "'Python_y' has the type 'Python', which is not supported",
        ),
        (layer("Relu", "data", "y"), "Did you mean 'ReLU'"),
        ("layers { type: IM2COL }", "type 'IM2COL'"),
        (pool("data", "y", "kernel_size: 2 ceil_mode: false round_mode: CEIL"), "disagree"),
        (pool("data", "y", "kernel_size: 2 torch_pooling: true"), "'torch_pooling'.* a fork's"),
        (layer("LSTM", "data label", "y", "recurrent_param { num_output: 1 }"), "do not fit together"),
        (layer("Crop", "data data", "y", "crop_param { offset: 1 }"), "cannot cut"),
        (layer("Tile", "data", "y"), "tiles above 0"),
        (conv("data", "y", "num_outputs: 1"), "'num_outputs' in 'convolution_param'.*Did you mean 'num_output'"),
        (conv("data", "y", "num_output: 1.5"), "integer"),
        (conv("data", "y", "num_output: 1 num_output: 2"), "multiple"),
        (conv("data", "y", "num_output: 2"), "kernel_size above 0"),
        (conv("data", "y", "num_output: 2 kernel_size: 21"), "leaves nothing"),
        (conv("data", "y", "num_output: 2 kernel_size: 1 group: 2"), "group that divides"),
        (conv("data", "y", "num_output: 2 kernel_size: 1 kernel_h: 1"), "either kernel_size or"),
        (conv("data", "y", "num_output: 2").replace("xavier", "glorot"), "filler 'glorot'"),
        (pool("data", "y", "kernel_size: 2 pad: 2"), "pad as large"),
        (pool("data", "y", "pool: MEAN"), "MEAN"),
        (layer("ReLU", "dta", "y"), "reads 'dta'.*Did you mean 'data'"),
        (layer("ReLU", "data", "label"), "as an earlier layer does"),
        (layer("ReLU", "data label", "y"), "2 bottoms"),
        (layer("ReLU", "data", "y", "relu_param { negative_slope: nan }"), "finite"),
        (layer("ReLU", "data", "y", "include { phase: TEST } exclude { phase: TEST }"), "both include and exclude"),
        (layer("Eltwise", "data label", "y"), "4x3x20x16 and 4,"),
        (layer("BatchNorm", "data", "y", "param { lr_mult: 1 }"), "lr_mult to 0"),
        (dense("data", "y", "num_output: 1 axis: 0"), "one batch size"),
        (reshape("data", "y", [1, -1]), "one batch size"),
        (reshape("data", "y", [0, 7, -1]), "cannot reshape"),
        (DATA.replace('"data"', '"a"').replace('"label"', '"b"'), "second data layer"),
        ('layer { name: "open"', "never closed"),
        ("}", "closes nothing"),
        ("layer { name: \u201cx\u201d }", "plain quotes"),
        ("layer {" * 10_000, "nest over"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_net_is_refused_by_line(second_line, message):
    with pytest.raises(InputError, match=f"net.prototxt, line 2: .*{message}"):
        wiring_of(DATA + second_line)


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ('type: "Lion"', "type 'Lion' is not supported"),
        ('type: "AdaGrad" momentum: 0.9', "no momentum"),
        ("iter_size: 0", "1 or more"),
        ("snapshot_diff: true", "not supported"),
        ('test_net: "other"', None),
        ("test_state { level: 1 }", "one test_state"),
        ("warmup: 5", "'warmup' is not supported"),
    ],
)
def test_a_bad_solver_is_refused(second_line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}" if message else "0 test_iter for 1 test nets"):
        solver_of(f'net: "n" {RATE}{second_line}')


def test_other_files_are_named_for_what_they_are(tmp_path):
    (tmp_path / "huge").write_bytes(b"#" * (prototxt.MAX_BYTES + 1))
    (tmp_path / "empty").write_text("# nothing\n")
    for file, message in [
        (CASES / "sgd_inv/net.prototxt", "is a Caffe net, not a solver"),
        (CASES / "sgd_inv/initial.caffemodel", "binary"),
        (tmp_path / "huge", "too large"),
        (tmp_path / "empty", "is empty"),
        (tmp_path / "absent", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            read_solver(Location.parse(file))


@pytest.mark.parametrize(("mode", "sides"), [("", (10, 8)), ("ceil_mode: true", (10, 8)), ("ceil_mode: false", (9, 7))])
def test_ceil_mode_decides_the_sizes(mode, sides):
    assert wiring_of(DATA + pool("data", "y", f"kernel_size: 3 stride: 2 {mode}")).blobs["y"].shape[2:] == sides


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (dense("out2", "y", "num_output: 2"), "mixes the records of 5x4x3"),
        (layer("Softmax", "out2", "y"), "mixes the records"),
        (reshape("out2", "y", [4, 5, 3]), "mixes the records"),
        (layer("BatchNorm", "out2", "y"), "mixes the records"),
        (probes.recurrent("LSTM", "out2 cont", "y", "expose_hidden: true"), "2 more bottoms and tops"),
    ],
)
def test_a_layer_that_would_mix_the_records_of_a_sequence_is_refused(added, message):
    with pytest.raises(InputError, match=message):
        wiring_of(probes.SEQUENCE_NET + added)


def test_sharing_must_agree():
    first = dense("data", "a", "num_output: 2", 'param { name: "w" lr_mult: 1 }')
    with pytest.raises(InputError, match=r"line 3: .*needs 3x960, not 2x960"):
        wiring_of(DATA + first + dense("data", "b", "num_output: 3", 'param { name: "w" }'))
    with pytest.raises(InputError, match="another lr_mult"):
        wiring_of(DATA + first + dense("data", "b", "num_output: 2", 'param { name: "w" lr_mult: 2 }'))


def test_rules_select_layers_by_phase_level_and_stage():
    rules = {
        "train": "include { phase: TRAIN }",
        "both": 'include { stage: "a" stage: "b" }',
        "either": 'include { stage: "a" } include { stage: "c" }',
        "not_b": 'include { not_stage: "b" }',
        "middle": "include { min_level: 1 max_level: 2 }",
        "untested": "exclude { phase: TEST }",
    }
    net = 'state { stage: "a" }' + DATA + "".join(layer("ReLU", "data", top, rule) for top, rule in rules.items())
    states = 'train_state { level: 3 } test_iter: [1, 1] test_state { stage: "b" } test_state { level: 2 }'
    solver = solver_of(f"{RATE} {states} net_param {{ {net} }}")
    assert [[each.tops[0] for each in net.layers[1:]] for net in (solver.train, *solver.tests)] == [
        ["train", "either", "not_b", "untested"],
        ["both", "either"],
        ["either", "not_b", "middle"],
    ]


def test_the_old_spelling_is_upgraded():
    wiring = wiring_of("""
        layers { type: DATA top: "x" data_param { source: "s" batch_size: 2 scale: 0.5 crop_size: 4 mirror: true } }
        layers { name: "ip" type: INNER_PRODUCT bottom: "x" top: "y" blobs_lr: 1 blobs_lr: 2 weight_decay: [1, 0]
                 inner_product_param { num_output: 5 } }""")
    assert wiring.data.transform == Transform(0.5, True, 4)
    assert choice(wiring.data.layer.settings, "backend") == "LEVELDB"
    assert [(w.shape, w.spec.lr_mult, w.spec.decay_mult) for w in wiring.weights] == [((5, 48), 1, 1), ((5,), 2, 0)]


def test_data_layers_are_described():
    memory = 'source_class: "com.yahoo.ml.caffe.LMDB" memory_data_param { source: "hdfs:///m" batch_size: 8 '
    memory += "channels: 1 height: 28 width: 28 share_in_parallel: false }"
    net = parse_net(layer("MemoryData", "", "x y", memory), "n").select("TEST")
    data = data_layer(net)
    assert (data.source, data.source_class, data.batch_size) == ("hdfs:///m", "com.yahoo.ml.caffe.LMDB", 8)
    assert (data.shapes, data.color, data.tops) == (((1, 28, 28),), "grey", ("x", "y"))
    with pytest.raises(InputError, match="declares records of 1x28x28, but the data gives 3x20x16"):
        wire(net, STORED)

    images = 'image_data_param { source: "l.txt" root_folder: "r/" new_height: 4 new_width: 6 shuffle: true }'
    data = wiring_of(layer("ImageData", "", "x y", images)).data
    assert (data.root_folder, data.resize, data.shuffle, data.color, data.batch_size) == ("r/", (4, 6), True, "bgr", 1)
    assert wiring_of('input: "x" input_dim: [5, 3, 20, 16]').inputs[0].shape == (5, 3, 20, 16)


def test_what_has_no_effect_is_noted():
    net = probes.data("mirror: true") + layer("ReLU", "data", "y", "dropout_param { }")
    notes = solver_of(f'net: "n" {RATE} debug_info: true', net).notes
    assert [note.split(":")[0] for note in notes] == ["n, line 2", "n, line 1", "solver.prototxt, line 2"]


def test_floor_rounding_and_the_class_count():
    wiring = wiring_of(probes.PLAIN + pool("data", "y", "kernel_size: 3 stride: 2 round_mode: FLOOR"))
    assert (wiring.blobs["y"].shape, wiring.classes) == ((4, 3, 9, 7), 10)


def test_a_name_that_hdf5_cannot_hold_is_refused_before_training():
    solver = solver_of(f'net: "n" {RATE} snapshot_format: HDF5', DATA + dense("data", "a/b", "num_output: 1"))
    with pytest.raises(InputError, match="cannot hold"):
        wire_solver(solver, STORED)


@pytest.mark.parametrize("written", ["net.prototxt", "models/mine/net.prototxt", "elsewhere/net.prototxt", "/old/net"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_nets_are_found_however_the_solver_names_them(written, encoding, tmp_path):
    (folder := tmp_path / "models/mine").mkdir(parents=True)
    (folder / "net.prototxt").write_text(probes.PLAIN, encoding, newline="\r\n")
    (folder / "solver").write_text(f'net: "{written}" {RATE}', encoding)
    solver = read_solver(
        Location.parse(folder / "solver"), lambda path: path.replace("/old/net", f"{folder}/net.prototxt")
    )
    assert solver.builder_args()["nets"] == {written: probes.PLAIN}


def test_planning_imports_neither_tensorflow_nor_h5py():
    code = "import sys, trainshed.caffe.graph.weight_matching\n"
    code += "assert not {'tensorflow', 'keras', 'h5py'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


WORDS = [
    "{",
    "}",
    "[",
    "]",
    "<",
    ">",
    ":",
    ",",
    '"',
    "#",
    "\\",
    "0",
    "-1",
    "7",
    "1e99",
    "99999999999",
    '"x"',
    '""',
    "layer",
]


@quickly
@given(
    st.sampled_from(list(probes.NETS)),
    st.lists(st.tuples(st.integers(0, 10**6), st.sampled_from(["", *WORDS])), max_size=2),
)
def test_a_damaged_net_is_wired_or_refused(name, edits):
    words = probes.NETS[name].split(" ")
    for place, word in edits:
        words[place % len(words)] = word
    with suppress(InputError):
        assert all(min(blob.shape, default=1) > 0 for blob in wiring_of(" ".join(words)).blobs.values())


@quickly
@given(st.lists(st.sampled_from([" ", "\n", "\t", ' # a "comment" {\n', "\n\n"]), min_size=1, max_size=7))
def test_spacing_changes_only_the_lines(gaps):
    words = probes.PLAIN.replace(str(CASES), "cases").split()
    text = "".join(word + gaps[index % len(gaps)] for index, word in enumerate(words))
    layers = parse_net(text, "n").layers
    assert [each.fields for each in layers] == [each.fields for each in parse_net(" ".join(words), "n").layers]
    assert layers[-1].outline.line == text[: text.rindex("layer")].count("\n") + 1
