"""The link functions of `core/losses.py`, in a graph."""

from autostack.core import Problem, losses
from autostack.export.graph import Tensor


def apply_link(predictions: Tensor, problem: Problem) -> Tensor:
    """Apply `Problem.link`."""
    match problem.loss:
        case losses.BinaryLogLoss() | losses.MulticlassLogLoss():
            clipped = predictions.clip(losses.MIN_PROBABILITY, 1 - losses.MIN_PROBABILITY)
            return (clipped / (1 - clipped) if problem.type == "binary" else clipped).apply("Log")
        case losses.TweedieDeviance():
            return predictions.maximum(losses.MIN_MEAN).apply("Log")
    assert problem.loss.has_identity_link
    return predictions


def apply_inverse_link(raw: Tensor, problem: Problem) -> Tensor:
    """Apply `Problem.inverse_link`."""
    match problem.loss:
        case losses.BinaryLogLoss():  # ONNX Runtime's `Sigmoid` is inexact for small probabilities
            return 1 / (1 + _exponentiate(raw.apply("Neg")))
        case losses.MulticlassLogLoss():
            odds = _exponentiate(raw - raw.apply("ReduceMax", [1]))
            return odds / odds.sum(axis=1)
        case losses.TweedieDeviance():
            return _exponentiate(raw)
    assert problem.loss.has_identity_link
    return raw


def _exponentiate(raw: Tensor) -> Tensor:
    return raw.clip(-losses.MAX_LOGIT, losses.MAX_LOGIT).apply("Exp")
