"""Tells from a run's curves whether its model has overfitted."""

from trainshed.runs.metrics_log import read_metrics
from trainshed.runs.scores import shown
from trainshed.runs.stage_results import TrainResult
from trainshed.store import Location

_RISE = 1.1
_GAP = 2.0
_LAST_LINES = 3


def overfitting(
    folder: Location, trained: TrainResult, interval: tuple[float, float] | None, is_same_loss: bool = True
) -> str | None:
    """Returns a warning if the validation loss has clearly risen again, or lies far above the training loss.

    The second needs training to go by the same loss.
    """
    if not (trained.validation and interval) or (loss := trained.validation["loss"]) <= 0:
        return None
    lines = [line for line in read_metrics(folder) if line["step"] <= trained.model_step]
    best = min((line for line in lines if line["split"] == "validation"), key=lambda line: line["loss"])
    if 0 < best["loss"] < min(loss / _RISE, interval[0]):
        return (
            f"The model overfits: its validation loss was {shown('loss', best['loss'])} at step {best['step']:,}, "
            f"and is {shown('loss', loss)} now. Set train.patience, which publishes the best step."
        )
    last = [line["loss"] for line in lines if line["split"] == "train"][-_LAST_LINES:]
    if is_same_loss and last and 0 <= max(last) * _GAP < interval[0]:
        return (
            f"The model overfits: its loss is {shown('loss', last[-1])} on the training rows and {shown('loss', loss)} "
            "on the validation rows. Train for less long, or on more rows."
        )
    return None
