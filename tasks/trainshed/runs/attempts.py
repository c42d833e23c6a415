"""Moves a run from one attempt to the next, and back if that one is refused."""

from trainshed.runs.result import REPORT, RESULT
from trainshed.runs.run import Run
from trainshed.store import Location


def next_number(folder: Location) -> int:
    """Returns the next attempt's number. One that was undone keeps its own, by which its cluster is known."""
    return 1 + max((int(each.name) for each in (folder / "attempts").matching(r"\d{4,}")), default=0)


def set_aside_outputs(run: Run) -> None:
    """Moves the report to its attempt and deletes the result's copy, lest they pass for the next attempt's."""
    if (run.folder / REPORT).is_file():
        (run.folder / REPORT).copy_to(run.attempt_folder / REPORT)
    for name in (RESULT, REPORT):
        (run.folder / name).delete()


def undo_attempt(run: Run) -> bool:
    """Makes the attempt before this one the run's newest again, unless this one has trained. Returns whether it did."""
    resumed = run.attempt.resumes
    if resumed is None or run.saved_steps() != resumed.saved_steps:
        return False
    for folder in (*run.trial_folders(), run.folder):
        earlier = folder / "attempts" / f"{resumed.attempt:04d}"
        for name in (name for name in ("run.yaml", REPORT, RESULT) if (earlier / name).is_file()):
            (earlier / name).copy_to(folder / name)
    return True
