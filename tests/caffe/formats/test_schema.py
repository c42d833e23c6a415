"""Our schema against the one that real Caffe was built with."""

import numpy as np
import pytest
from google.protobuf import descriptor_pool, message_factory

from tests.caffe.harness import needs_caffe, run_caffe
from trainshed.caffe.formats import schema, weight_files
from trainshed.store.location import Location

pytestmark = needs_caffe
CAFFE_ON_SPARK = {"source_class", "source", "share_in_parallel", "image_encoded"} | {
    "cos_data_param",
    "dataframe_format",
    "dataframe_column_select",
}
SINCE_1_0 = {"weights", "round_mode", "ceil_mode"}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    run_caffe("schema", cwd=folder)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile((folder / "schema.pb").read_bytes())
    return lambda name: pool.FindMessageTypeByName(f"caffe.{name}")


def compare(ours, theirs):
    mine, known = ours.fields_by_name, theirs.fields_by_name
    assert set(mine) - set(known) <= CAFFE_ON_SPARK | SINCE_1_0, ours.name
    # Only a layer may lack fields: those of the types that we refuse.
    assert ours.name in ("Layer", "OldLayer") or set(known) <= set(mine), ours.name
    for name in set(mine) & set(known):
        field, other = mine[name], known[name]
        assert (field.type, field.is_repeated) == (other.type, other.is_repeated), field.full_name
        if field.message_type:
            compare(field.message_type, other.message_type)
        elif not field.is_repeated:
            assert field.default_value == other.default_value, field.full_name
        if field.enum_type and field.enum_type.name != "OldLayerType":
            choices = [{value.name: value.number for value in each.enum_type.values} for each in (field, other)]
            assert choices[0] == choices[1]


def test_every_setting_has_caffes_name_type_and_default(theirs):
    compare(schema.new("Solver").DESCRIPTOR, theirs("SolverParameter"))


@pytest.mark.parametrize("values", ["data", "double_data"])
@pytest.mark.parametrize("generation", [0, 1, 2])
def test_models_of_every_generation_are_read(theirs, generation, values, tmp_path):
    layer = {"name": "ip", "blobs": [{"num": 1, "channels": 1, "height": 2, "width": 3, values: range(6)}]}
    fields = [{"layers": [{"layer": layer}]}, {"layers": [layer]}, {"layer": [layer]}][generation]
    file = Location.parse(tmp_path / "model")
    file.write(message_factory.GetMessageClass(theirs("NetParameter"))(**fields).SerializeToString())
    [blob] = weight_files.read_weights(file)["ip"]
    np.testing.assert_array_equal(blob, np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3), strict=True)
