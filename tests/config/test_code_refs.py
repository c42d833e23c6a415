import io
import zipfile

import pytest

from trainshed.config.code_refs import check_code, pack_code
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe


def recipe(folder, builder):
    return load_recipe("digits", {"model.builder": builder, "model.folder": str(folder)})


def test_only_the_code_that_the_builder_imports_is_packed(tmp_path):
    files = {
        "mine.py": "import keras, helper\nfrom blocks.wide import block\ndef build(spec): ...",
        "helper.py": "",
        "blocks/__init__.py": "",
        "blocks/wide.py": "from . import narrow\nfrom .deep import x",
        "blocks/narrow.py": "",
        "blocks/deep.py": "",
    }
    for name, text in (files | {"secrets_of_mine.py": "", "blocks/unused.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    packed = pack_code(recipe(tmp_path, "mine:build"))
    assert set(zipfile.ZipFile(io.BytesIO(packed)).namelist()) == set(files)
    (tmp_path / "helper.py").touch()
    assert pack_code(recipe(tmp_path, "mine:build")) == packed
    assert pack_code(recipe(tmp_path, "lenet")) is None


@pytest.mark.parametrize(
    ("builder", "message"),
    [("absent:build", "no module 'absent'"), ("broken:build", "broken.py, line 2"), ("a/b.py:build", "model.folder")],
)
def test_a_builder_that_cannot_work_is_refused(tmp_path, builder, message):
    (tmp_path / "broken.py").write_text("\ndef build(:")
    with pytest.raises(InputError, match=message):
        check_code(recipe(tmp_path, builder))


def test_a_module_installed_only_here_will_not_do_for_fresh_nodes(tmp_path):
    check_code(recipe(tmp_path, "hypothesis:build"))
    with pytest.raises(InputError, match="list its package under `requirements`"):
        check_code(recipe(tmp_path, "hypothesis:build"), fresh_nodes=True)
