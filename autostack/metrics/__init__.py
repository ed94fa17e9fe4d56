"""Evaluation metrics: formulas, names, and the training loss and decision rule of each."""

from autostack.metrics.base import DecisionRule, Metric
from autostack.metrics.evaluation import MetricSource, compute_scores, resolve_metric
from autostack.metrics.registry import METRICS, find_builtin_metric, get_builtin_metric
