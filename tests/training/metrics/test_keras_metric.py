import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn import metrics

from trainshed.config.metric_names import METRIC_NAMES, MODES, OF_ONE_KIND, SINCE_KERAS_3_16
from trainshed.config.metrics import Metric
from trainshed.errors import InputError
from trainshed.spec import Column
from trainshed.training.interfaces import Outputs
from trainshed.training.metrics.keras_metric import KerasMetric
from trainshed.training.metrics.selection import accumulators_for

CHANCE = np.random.default_rng(0)
LABELS = CHANCE.integers(0, 4, 300, np.int32)
LOGITS = (CHANCE.normal(size=(300, 4)) + np.eye(4)[LABELS]).astype(np.float32)
PAIR, IS_LAST = LOGITS[:, 2:], (LABELS == 3).astype(np.int32)
VALUES, GUESSES = LOGITS[:, 0], LOGITS[:, :1] + LOGITS[:, 1:2] / 3


def label_of(classes, names=None, kind="class"):
    return Column((), "float32", "number", 1) if classes == 1 else Column((), "int32", kind, classes, names)


def on_three_workers(accumulator, labels, output):
    shares = []
    for rows in np.array_split(np.arange(len(labels)), 3):
        accumulator.reset()
        own = tf.constant(output[rows])
        accumulator.update(Outputs(tf.constant(labels[rows]), own, own if labels.dtype == np.int32 else None))
        shares.append(accumulator.totals())
    (result,) = accumulator.results([sum(parts) for parts in zip(*shares, strict=True)]).values()
    return result


@pytest.mark.parametrize(
    ("name", "args", "labels", "output", "expected"),
    [
        ("AUC", {"num_thresholds": 5000}, IS_LAST, PAIR, metrics.roc_auc_score(IS_LAST, softmax(PAIR, 1)[:, 1])),
        ("Precision", {}, IS_LAST, PAIR, metrics.precision_score(IS_LAST, PAIR.argmax(1))),
        ("FalseNegatives", {}, IS_LAST, PAIR, metrics.confusion_matrix(IS_LAST, PAIR.argmax(1))[1, 0]),
        ("Hinge", {}, IS_LAST, PAIR, metrics.hinge_loss(IS_LAST, PAIR[:, 1] - PAIR[:, 0])),
        ("Accuracy", {}, LABELS, LOGITS, metrics.accuracy_score(LABELS, LOGITS.argmax(1))),
        ("F1Score", {"average": "macro"}, LABELS, LOGITS, metrics.f1_score(LABELS, LOGITS.argmax(1), average="macro")),
        (
            "MeanIoU",
            {"num_classes": 4},
            LABELS,
            LOGITS,
            metrics.jaccard_score(LABELS, LOGITS.argmax(1), average="macro"),
        ),
        ("TopKCategoricalAccuracy", {"k": 2}, LABELS, LOGITS, metrics.top_k_accuracy_score(LABELS, LOGITS, k=2)),
        ("SparseCategoricalCrossentropy", {}, LABELS, LOGITS, metrics.log_loss(LABELS, softmax(LOGITS, 1))),
        ("R2Score", {}, VALUES, GUESSES, metrics.r2_score(VALUES, GUESSES)),
        ("rmse", {}, VALUES, GUESSES, metrics.root_mean_squared_error(VALUES, GUESSES)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kerass_classes_give_scikit_learns_scores(name, args, labels, output, expected):
    accumulator = accumulators_for([Metric(name=name, args=args)], label_of(output.shape[1]))[0]
    assert on_three_workers(accumulator, labels, output) == pytest.approx(expected, rel=1e-3)


class LargestError(keras.metrics.Metric):
    def __init__(self, adds=False):
        super().__init__()
        self.adds, self.error = adds, self.add_variable((), "zeros")

    def update_state(self, labels, output):
        errors = tf.abs(output[:, 0] - labels)
        self.error.assign(self.error + tf.reduce_sum(errors) if self.adds else tf.reduce_max(errors))

    def result(self):
        return self.error


def test_a_users_class_serves_only_if_its_variables_add_up():
    summed = KerasMetric(Metric(name="mine:Error", args={"adds": True}), LargestError)
    assert on_three_workers(summed, VALUES, GUESSES) == pytest.approx(abs(GUESSES[:, 0] - VALUES).sum(), rel=1e-5)
    with pytest.raises(InputError, match="no sums over samples"):
        on_three_workers(KerasMetric(Metric(name="mine:Error"), LargestError), VALUES, GUESSES)


@pytest.mark.parametrize(
    ("name", "args", "label", "message"),
    [
        ("F1Score", {}, label_of(4), "several numbers"),
        ("AUC", {"from_logits": True}, label_of(4), "Remove from_logits"),
        ("PrecisionAtRecall", {}, label_of(4), "recall"),
        ("auc", {}, label_of(1), "needs classes"),
        ("rmse", {}, label_of(4), "needs a number, and this label is a class"),
        ("f1", {}, label_of(4, kind="next_word"), "not offered for language models"),
        ("auc", {}, label_of(5000), "at most 2,048 classes"),
        ("f1", {"average": "micro"}, label_of(4), "takes no argument 'average'"),
        ("f1", {"positive": "dgo"}, label_of(2, ("cat", "dog")), "Did you mean 'dog'"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(name, args, label, message):
    with pytest.raises(InputError, match=f"'{name}'.*{message}"):
        on_three_workers(accumulators_for([Metric(name=name, args=args)], label)[0], LABELS, LOGITS)


@pytest.mark.parametrize(("names", "positive"), [(("No", "Yes"), False), (("bad", "good"), "bad"), (None, 0)])
def test_the_positive_class_is_named_as_in_the_data(names, positive):
    (counts, _) = accumulators_for([Metric(name="recall", args={"positive": positive})], label_of(2, names))
    assert on_three_workers(counts, IS_LAST, PAIR) == pytest.approx(
        metrics.recall_score(IS_LAST, PAIR.argmax(1), pos_label=0)
    )


def test_plan_knows_every_metric_of_keras_and_its_direction():
    losses = {name for name, found in vars(keras.losses).items() if inspect.isfunction(found)}
    exported = {name for name, found in vars(keras.metrics).items() if callable(found)} | losses
    plumbing = {"get", "serialize", "deserialize", "Metric", "Mean", "Sum", "MeanMetricWrapper"}
    ours = {"accuracy", "auc", "pr_auc", "f1", "precision", "recall", "rmse", "mse", "mae", "mape"}
    too_new = SINCE_KERAS_3_16 if keras.__version__.startswith("3.15.") else set()
    assert exported - plumbing == METRIC_NAMES - ours - set(OF_ONE_KIND) - too_new
    assert {MODES[name] for name in losses - plumbing} == {"min"}
    needed = {"num_classes": 2, "target_class_ids": [0], "recall": 0.5, "precision": 0.5}
    needed |= {"specificity": 0.5, "sensitivity": 0.5}
    for name in (name for name in exported - plumbing if name[0].isupper()):
        kind = getattr(keras.metrics, name)
        metric = kind(**{key: needed[key] for key in inspect.signature(kind).parameters if key in needed})
        assert {"up": "max", "down": "min"}.get(getattr(metric, "_direction", None), MODES[name]) == MODES[name], name
