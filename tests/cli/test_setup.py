import io
import logging
import sys

import jsonschema
import pytest

from trainshed.bundled import bundled_names, bundled_path
from trainshed.cli.progress_bars import progress_bars
from trainshed.config.bare_words import coerce_scalar
from trainshed.config.yaml_io import read_yaml
from trainshed.errors import InputError
from trainshed.project.recipe_file import load_recipe
from trainshed.project.starter import recipe_schema, write_starter
from trainshed.system.logs import log_to_stderr
from trainshed.system.progress import progress_line


def test_the_schema_accepts_every_shipped_recipe_and_no_misspelt_key():
    files = [bundled_path("recipes") / f"{name}.yaml" for name in bundled_names("recipes")]
    for file in (*files, bundled_path("starter") / "recipe.yaml", *bundled_path("examples").glob("*/recipe.yaml")):
        jsonschema.validate(document := coerce_scalar(read_yaml(file)), recipe_schema())
    document["train"] |= {"loss": "huber", "metrics": ["mae", {"name": "a:b"}]}
    jsonschema.validate(document | {"transform": {"crop": 5}}, recipe_schema())
    with pytest.raises(jsonschema.ValidationError, match="stepz"):
        jsonschema.validate(document | {"train": {"steps": 1, "stepz": 1}}, recipe_schema())


def test_init_names_the_project_after_its_folder_and_overwrites_nothing(tmp_path):
    folder = tmp_path / "Café [v2]"
    write_starter(folder)
    assert load_recipe(folder / "recipe.yaml").name == "Cafe-v2"
    (folder / "model.py").write_text("mine")
    (folder / "recipe.yaml").unlink()
    with pytest.raises(InputError, match="nothing was written"):
        write_starter(folder)
    assert (folder / "model.py").read_text() == "mine"
    assert not (folder / "recipe.yaml").exists()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_a_line_elsewhere(monkeypatch, terminal):
    screen, logger = io.StringIO(), logging.getLogger("trainshed")
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    log_to_stderr()
    with progress_bars():
        logger.info("[worker 0] %s", progress_line(30000, 60000, "loss 0.5000, accuracy 91.25%", 1200, "samples", 75))
        logger.info("[red]stays text[/red]")
    shown = screen.getvalue()
    assert "loss 0.5000, accuracy 91.25%, 1,200 samples/s, 0:01:15 left" in shown
    assert "[red]stays text[/red]" in shown
    assert "30000/60000" in shown
    assert "/100" not in shown
    assert ("━" in shown, "step 30000/60000" in shown) == (terminal, not terminal)
