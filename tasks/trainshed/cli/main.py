"""The entry point: registers the commands, and turns errors into messages and exit statuses."""

import io
import sys
from collections.abc import Callable

import typer

from trainshed.cli.clean import clean
from trainshed.cli.compat.allreduce import allreduce
from trainshed.cli.compat.caffe import caffe
from trainshed.cli.compat.captions import caption, convert_captions
from trainshed.cli.compat.convert import convert
from trainshed.cli.inspect import compare, logs, runs, show
from trainshed.cli.models import models, promote
from trainshed.cli.plan import node_files, plan
from trainshed.cli.predict import generate, predict
from trainshed.cli.rehearse import rehearse
from trainshed.cli.run import run
from trainshed.cli.selftest import selftest
from trainshed.cli.setup import airflow, doctor, init, schema
from trainshed.errors import TrainshedError
from trainshed.system.logs import log_to_stderr

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Set up": [init, doctor, selftest, node_files, airflow, schema],
    "Train": [run, plan, rehearse],
    "Look after runs": [runs, show, logs, compare, clean],
    "Use a model": [predict, generate, models, promote],
    "Predecessors' command lines": [caffe, convert, convert_captions, caption, allreduce],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


@app.callback()
def _before_each_command() -> None:
    """Distributed TensorFlow training on Amazon EMR, on YARN or on this machine."""
    log_to_stderr()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale cannot show must not fail a run that has succeeded.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except TrainshedError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
