"""Says which recipe key does the work of each of Keras's callbacks, which belong to `fit`."""

from typing import Annotated

from pydantic import AfterValidator

from trainshed.config.metrics import Functions, Named

OWN_CALLBACK = "Write a function of one trainshed.callbacks.Event, and name it as module:function."
_ALWAYS = "Remove it: every run"
INSTEAD = {
    "EarlyStopping": "Set train.patience and train.monitor instead. The best weights are the ones published.",
    "ModelCheckpoint": "Set snapshots.every_steps instead.",
    "OrbaxCheckpoint": "Set snapshots.every_steps instead.",
    "BackupAndRestore": f"{_ALWAYS} goes on from its last snapshot.",
    "ReduceLROnPlateau": "Set train.lr_schedule.on_rise instead.",
    "LearningRateScheduler": "Set train.lr_schedule instead, or compile the model with one of Keras's schedules.",
    "SwapEMAWeights": f"{_ALWAYS} validates with the averaged weights, if its optimizer has use_ema.",
    "TerminateOnNaN": f"{_ALWAYS} ends when its loss is not finite.",
    "TensorBoard": f"{_ALWAYS} writes TensorBoard's events.",
    "CSVLogger": f"{_ALWAYS} writes metrics.jsonl.",
    "History": f"{_ALWAYS} writes metrics.jsonl.",
    "ProgbarLogger": f"{_ALWAYS} shows its progress.",
    "LambdaCallback": OWN_CALLBACK,
    "RemoteMonitor": OWN_CALLBACK,
}


def _none_of_kerass(callbacks: tuple[Named, ...]) -> tuple[Named, ...]:
    for callback in callbacks:
        module, _, name = callback.name.replace(":", ".").rpartition(".")
        if name in INSTEAD and (not module or "keras" in module.split(".")):
            raise ValueError(f"Keras's {name} runs only under fit(). {INSTEAD[name]}")
    return callbacks


Callbacks = Annotated[Functions, AfterValidator(_none_of_kerass)]
