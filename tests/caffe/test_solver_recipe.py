import pytest

from tests.support.data import make_image_folder, make_lmdb, pictures
from trainshed.caffe.graph.wiring import wire_solver
from trainshed.caffe.solver_recipe import SolverRecipe
from trainshed.caffe.sources import Redirections
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.snapshots import Progress, Snapshots
from trainshed.stages.plan import plan_run
from trainshed.store import Location
from trainshed.store.lease import Lease

SOLVER = """net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 50 iter_size: 2 snapshot: 25
test_iter: 3 test_interval: 10 random_seed: 4"""
MEMORY_DATA = """layer { name: "data" type: "MemoryData" top: "data" top: "label" include { phase: %s }
  source_class: "com.yahoo.ml.caffe.LMDB"
  memory_data_param { source: "file:/Users/someone/%s/" batch_size: %d channels: 1 height: 8 width: 8 %s } }"""
HEAD = """layer { name: "score" type: "InnerProduct" bottom: "data" top: "score" inner_product_param { num_output: 4 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" %s }"""


def write(folder, data=None, loss="", columns=""):
    data = data or MEMORY_DATA % ("TRAIN", "train", 6, columns) + MEMORY_DATA % ("TEST", "test", 5, "")
    (folder / "net.prototxt").write_text(data + HEAD % loss)
    (folder / "solver.prototxt").write_text(SOLVER)
    return folder / "solver.prototxt"


def test_a_solver_is_a_recipe_whose_batch_grows_with_its_first_workers(tmp_path):
    for split in ("train", "test"):
        make_lmdb(tmp_path / split, *pictures(8))
    recipe = load_recipe(write(tmp_path), sources={"/Users/someone": str(tmp_path)})
    assert (recipe.data.train, recipe.data.validation) == ((f"{tmp_path}/train",), (f"{tmp_path}/test",))
    assert (recipe.seed, recipe.data.order, recipe.data.classes, recipe.snapshots.every_steps) == (4, "source", 4, 25)
    train = recipe.train
    assert (train.steps, train.accumulate, train.validate_every, train.validation_batches) == (50, 2, 10, 3)

    def batch_on(workers, recipe=recipe):
        return plan_run(
            recipe, load_target("local"), Location(f"{tmp_path}/store"), "run", workers
        ).recipe.train.batch_size

    assert batch_on(2, load_recipe(write(tmp_path), {"train.batch_size": 7}, {"/Users/someone": str(tmp_path)})) == 7
    assert batch_on(3) == 18
    folder = Location(f"{tmp_path}/store/runs/run")
    Snapshots(folder).commit(
        Progress(step=1, workers=3, data="", layers=[]), tmp_path / "net.prototxt", Lease(folder, 2)
    )
    assert batch_on(2) == 18

    edited = load_recipe(write(tmp_path, loss="loss_weight: 2"), sources={"/Users/someone": str(tmp_path)})
    with pytest.raises(InputError, match=r"model.args.nets.net.prototxt: -.* \+.*loss_weight: 2"):
        batch_on(2, edited)


def test_the_longest_redirection_counts_and_only_whole_folders_match():
    redirect = Redirections({"hdfs:///data": "s3://bucket/all/", "hdfs:///data/test/": "/local/test"})
    written = ("hdfs:///data/train/", "hdfs:///data/test", "hdfs:///database")
    assert [redirect(path) for path in written] == ["s3://bucket/all/train", "/local/test", "hdfs:///database"]


def test_image_data_finds_its_list_and_its_images_from_caffes_usual_folder(tmp_path):
    (tmp_path / "examples").mkdir()
    make_image_folder(tmp_path / "pictures", *pictures(4))
    (tmp_path / "examples/list.txt").write_text("class0/00000000.png 0\n")
    layer = """layer { name: "data" type: "ImageData" top: "data" top: "label" image_data_param {
      source: "examples/list.txt" root_folder: "pictures/" batch_size: 2 shuffle: true new_height: 5 new_width: 6 } }"""
    recipe = load_recipe(write(tmp_path / "examples", layer))
    assert recipe.data.train == (f"{tmp_path}/examples/list.txt#root={tmp_path}/pictures",)
    assert (recipe.data.order, recipe.transform.resize, recipe.transform.color) == ("shuffled", (5, 6), "bgr")


def test_a_dataframes_columns_may_be_renamed_but_not_computed(tmp_path):
    select = 'dataframe_column_select: "sampleId as id" dataframe_column_select: "%s"'
    table = load_recipe(write(tmp_path, columns=select % "label")).data.table
    assert (table.columns, table.raw_shape) == ({"id": "sampleId", "label": "label"}, (8, 8, 1))
    with pytest.raises(InputError, match=r"line 3.*abs\(height\) as height"):
        load_recipe(write(tmp_path, columns=select % "abs(height) as height"))


def test_an_ignored_label_may_lie_outside_the_classes_and_no_other(tmp_path):
    solver = SolverRecipe.read(Location(str(write(tmp_path, loss="loss_param { ignore_label: -1 }"))), {})
    assert solver.recipe({}).data.classes == "any"
    train, _ = wire_solver(solver.solver)
    train.check_labels([-1, 0, 3])
    with pytest.raises(InputError, match="has 4 classes, but the data holds the label 4"):
        train.check_labels([-1, 4])
