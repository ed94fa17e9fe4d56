"""The outputs of a graph: classes by the decision rule, or values in the label's unit."""

import numpy as np
import pandas as pd

from autostack.core import Array, Problem
from autostack.data import LabelCodec
from autostack.export.columns import ROW_AXIS
from autostack.export.graph import Shape, Tensor, concatenate
from autostack.export.lookups import search_sorted
from autostack.export.stack import StackOutputs
from autostack.metrics import DecisionRule

_CLASS_DTYPES = {"boolean": bool, "integer": np.int64, "floating": float}


def convert_outputs(
    outputs: StackOutputs, label: LabelCodec, rule: DecisionRule
) -> dict[str, tuple[Tensor, Shape]]:
    """Return the tensor and the shape of each output by name, with the prediction first."""
    problem = label.problem
    if problem.is_classification:
        classes = convert_classes(label)
        codes = _predict_codes(outputs.predictions, rule, problem)
        prediction = codes.look_up(classes[label.class_order])
        probabilities = outputs.predictions.cast(float)
        if problem.output_count == 1:
            probabilities = concatenate([1 - probabilities, probabilities][label.class_order])
        else:
            probabilities = probabilities / probabilities.sum(axis=1)
        return {
            "prediction": (prediction.reshape(-1), [ROW_AXIS]),
            "probabilities": (probabilities, [ROW_AXIS, len(classes)]),
        }
    prediction = _restore_predictions(outputs.predictions, problem).reshape(-1)
    results: dict[str, tuple[Tensor, Shape]] = {"prediction": (prediction, [ROW_AXIS])}
    if count := len(outputs.quantiles):
        ascending, _ = prediction.graph.add_node(
            "TopK", [concatenate(outputs.quantiles), [count]], [np.float32, np.int64], largest=0
        )
        results["quantiles"] = _restore_predictions(ascending, problem), [ROW_AXIS, count]
    return results


def convert_classes(label: LabelCodec) -> Array:
    """Return the classes as bool, int64 or float64 if all have that type, and else as strings."""
    dtype = _CLASS_DTYPES.get(pd.api.types.infer_dtype(label.classes))
    if dtype is None or (dtype is np.int64 and max(map(abs, label.classes)) >= 2**63):
        return np.array(list(map(str, label.classes)), object)
    return np.array(label.classes, dtype)


def _predict_codes(predictions: Tensor, rule: DecisionRule, problem: Problem) -> Tensor:
    """Apply `DecisionRule.predict_classes`. Shape (rows, 1)."""
    if problem.output_count == 1:
        return (predictions >= rule.threshold).cast(np.int64)
    predictions = predictions.cast(float)
    if rule.rank_thresholds is not None:
        expected_codes = predictions @ np.arange(problem.output_count)[:, None]
        return search_sorted(expected_codes, [rule.rank_thresholds])
    if rule.class_weights is not None:
        predictions *= rule.class_weights
    return predictions.apply("ArgMax", dtype=np.int64, axis=1)


def _restore_predictions(standardized: Tensor, problem: Problem) -> Tensor:
    """Apply `Problem.restore_predictions`."""
    values = problem.label_mean + problem.label_std * standardized.cast(float)
    values = values.replace(values.apply("Abs") < 1e-13 * abs(problem.label_mean), 0)
    if problem.is_logarithmic:
        values = values.clip(0, 700).apply("Exp") - 1
    values = values.replace(values * problem.label_sign < 0, 0)
    return values if problem.min_prediction is None else values.maximum(problem.min_prediction)
