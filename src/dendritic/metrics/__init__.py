"""Pure functions of predictions and labels."""

from dendritic.metrics.classification import classification_scores
from dendritic.metrics.detection import mean_average_precision

CLASSIFIER_METRICS = ("accuracy", "precision", "recall", "f1", "auroc")
__all__ = ["CLASSIFIER_METRICS", "classification_scores", "mean_average_precision"]
