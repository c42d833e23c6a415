"""The metrics that a recipe may name, and whether each is better low or high. `plan` needs no TensorFlow for this."""

import re
from typing import Literal

Mode = Literal["min", "max"]

RANKING = ("auc", "pr_auc")
BY_CLASS = ("f1", "precision", "recall")
AT_A_RANK = tuple(f"{name}@{rank}" for name in ("recall", "ndcg") for rank in (1, 3, 5, 10, 20, 50, 100))
OF_ONE_KIND = ("span_f1", "mean_iou", "rouge_l", *AT_A_RANK)
"""Each is a score from 0 to 1 of one kind of label, whose head computes it."""

# A test holds these against the names that Keras exports.
_LOWER_IS_BETTER = """
    loss cross_entropy perplexity rmse mse mae mape
    binary_crossentropy binary_focal_crossentropy categorical_crossentropy categorical_focal_crossentropy
    categorical_generalized_cross_entropy categorical_hinge circle cosine_similarity ctc dice hinge huber kl_divergence
    log_cosh mean_absolute_error mean_absolute_percentage_error mean_squared_error mean_squared_logarithmic_error
    poisson sparse_categorical_crossentropy sparse_categorical_focal_crossentropy squared_hinge tversky
    BinaryCrossentropy CategoricalCrossentropy CategoricalHinge FalseNegatives FalsePositives Hinge KLDivergence
    LogCoshError MeanAbsoluteError MeanAbsolutePercentageError MeanSquaredError MeanSquaredLogarithmicError Poisson
    RootMeanSquaredError SparseCategoricalCrossentropy SquaredHinge
"""
_HIGHER_IS_BETTER = """
    accuracy auc pr_auc f1 precision recall
    binary_accuracy categorical_accuracy concordance_correlation pearson_correlation sparse_categorical_accuracy
    sparse_top_k_categorical_accuracy top_k_categorical_accuracy
    AUC Accuracy BinaryAccuracy BinaryIoU CategoricalAccuracy ConcordanceCorrelation CosineSimilarity F1Score FBetaScore
    IoU MeanIoU OneHotIoU OneHotMeanIoU PearsonCorrelation Precision PrecisionAtRecall R2Score Recall RecallAtPrecision
    SensitivityAtSpecificity SparseCategoricalAccuracy SparseTopKCategoricalAccuracy SpecificityAtSensitivity
    TopKCategoricalAccuracy TrueNegatives TruePositives
"""
MODES: dict[str, Mode] = dict.fromkeys(_LOWER_IS_BETTER.split(), "min")
MODES |= dict.fromkeys([*_HIGHER_IS_BETTER.split(), *OF_ONE_KIND], "max")
METRIC_NAMES = MODES.keys() - {"loss", "cross_entropy", "perplexity"}
"""What `train.metrics` takes, beside `module:name`."""
SINCE_KERAS_3_16 = {"sparse_categorical_focal_crossentropy"}
"""`plan` does not know the workers' Keras. An older one refuses these as the model is built."""

_SOUNDS_LIKE_AN_ERROR = re.compile(
    r"loss|perplexity|error|entropy|hinge|divergence|huber|cosh|poisson|^(r?ms|rmsl|msl|ma|map)e$|^(wer|cer|nll|brier)$"
)


def guessed_mode(name: str) -> Mode:
    """Tells from a name whether a score is better low or high, as for a Caffe net's outputs, which cannot say."""
    return "min" if _SOUNDS_LIKE_AN_ERROR.search(name) else "max"
