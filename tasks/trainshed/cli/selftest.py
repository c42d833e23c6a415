"""`trainshed selftest`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from trainshed.cli.options import StoreOption, TargetOption
from trainshed.cli.rehearse import start_rehearsal
from trainshed.cli.run import start
from trainshed.cli.summary import print_findings
from trainshed.config.target import load_target
from trainshed.errors import TrainshedError
from trainshed.orchestration.local.connection import acting_for
from trainshed.runs.run import DEFAULT_STORE, Run, new_run_id, run_folder
from trainshed.store import Location


def selftest(
    target: TargetOption = "local",
    store: StoreOption = DEFAULT_STORE,
    workers: Annotated[int | None, typer.Option(metavar="N", help="By default two, or all GPUs of one node.")] = None,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Use the fake AWS on this machine.")] = False,
    scratch: Annotated[Path | None, typer.Option(metavar="DIR", help="As for `trainshed rehearse`.")] = None,
) -> None:
    """Rent the target's smallest cluster, check its GPUs, network and store, and end it."""
    from trainshed.doctor.selftest import fewest_workers, findings_of, selftest_recipe, short_lived

    recipe, where, root = selftest_recipe(), short_lived(load_target(target)), Location.parse(store)
    run_id, workers = new_run_id(recipe.name), fewest_workers(where) if workers is None else workers
    with nullcontext() if rehearse else acting_for(where):
        folder, failure = run_folder(root, run_id), None
        try:
            if rehearse:
                start_rehearsal(recipe, where, root, run_id, workers, scratch=scratch)
            else:
                start(recipe, where, root, run_id, workers)
        except TrainshedError as error:
            failure = error
        findings = list(findings_of(Run.open(folder))) if (folder / "run.yaml").is_file() else []
    try:
        print_findings(findings)
    except TrainshedError as error:
        raise TrainshedError(f"{error} {failure or ''}".strip()) from None
    if failure:
        raise failure
