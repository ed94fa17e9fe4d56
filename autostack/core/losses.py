"""The training losses. Each defines what learners and blends need: link, gradient and objective.

Models output *raw predictions*, and the inverse link turns these into *predictions*: probabilities
or the standardized label. Both have shape (rows, outputs). To add a loss, subclass `Loss` and
select it in `Problem.loss`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from autostack.core.records import Array

MAX_LOGIT = 30  # keeps float32 clear of subnormal numbers, which are many times slower
MIN_PROBABILITY = 1e-7
MIN_MEAN = 1e-13  # about exp(-MAX_LOGIT)


class BoosterObjectives(NamedTuple):
    """The parameters that select a loss in each boosting library.

    Attributes:
        lightgbm: LightGBM's parameters.
        xgboost: XGBoost's parameters.
        catboost: CatBoost's `loss_function`.
        weight_factor: Multiplies the row weights, so that the library's loss has the same scale.
    """

    lightgbm: dict[str, Any]
    xgboost: dict[str, Any]
    catboost: str
    weight_factor: float = 1.0


class Loss(ABC):
    """A differentiable loss. The defaults are the identity link and a canonical link's gradient.

    Attributes:
        has_identity_link: Whether raw predictions equal predictions, so that a model can be fitted
            to the label minus another model's prediction.
        is_quadratic: Whether one Newton step minimizes the loss.
    """

    has_identity_link: ClassVar[bool] = True
    is_quadratic: ClassVar[bool] = False

    @property
    @abstractmethod
    def objectives(self) -> BoosterObjectives:
        """The same loss in LightGBM, XGBoost and CatBoost."""

    @abstractmethod
    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        """Return the loss of each row. `labels` has class codes or standardized labels, (rows,)."""

    def link(self, predictions: Array) -> Array:
        """Convert predictions of any shape to finite raw predictions."""
        return predictions

    def inverse_link(self, raw_predictions: Array) -> Array:
        """Convert raw predictions to predictions."""
        return raw_predictions

    def compute_gradient(self, predictions: Array, targets: Array) -> Array:
        """Return the derivative by the raw predictions. `targets` has their shape."""
        return np.asarray(predictions - targets)

    def compute_curvature(self, predictions: Array) -> Array:
        """Return the expected second derivative by the raw predictions, with their shape."""
        return np.ones_like(predictions)

    def estimate_max_hessian(self, labels: Array) -> Array | float:
        """Estimate an upper bound of the Hessian that XGBoost computes for each of these rows."""
        return 1.0

    def fit_intercept(self, predictions: Array, targets: Array, weights: Array) -> float:
        """Return the raw offset that corrects the bias of an average of raw predictions."""
        return 0.0


class SquaredError(Loss):
    """Half the squared error."""

    is_quadratic = True
    objectives = BoosterObjectives(
        {"objective": "regression"}, {"objective": "reg:squarederror"}, "RMSE"
    )

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        return np.asarray(0.5 * (predictions[:, 0] - labels) ** 2)


@dataclass(frozen=True)
class PinballLoss(Loss):
    """The loss that a quantile minimizes. It has no curvature, so solvers assume that of 1."""

    quantile: float

    @property
    def objectives(self) -> BoosterObjectives:
        return BoosterObjectives(
            lightgbm={"objective": "quantile", "alpha": self.quantile},
            xgboost={"objective": "reg:quantileerror", "quantile_alpha": self.quantile},
            catboost=f"Quantile:alpha={self.quantile}",
        )

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        errors = predictions[:, 0] - labels
        return np.asarray(errors * ((errors > 0) - self.quantile))

    def compute_gradient(self, predictions: Array, targets: Array) -> Array:
        return np.asarray((predictions > targets) - np.float32(self.quantile), predictions.dtype)


@dataclass(frozen=True)
class TweedieDeviance(Loss):
    """Half the Tweedie deviance with a log link, divided by `dispersion`.

    Attributes:
        power: The variance is proportional to the mean to this power: 1 for Poisson, 2 for gamma.
        dispersion: The factor of that proportion. Dividing by it gives a log-likelihood, so that
            the same penalties suit rare claims and large counts.
    """

    power: float
    dispersion: float = 1.0

    has_identity_link = False

    @property
    def objectives(self) -> BoosterObjectives:
        names = {1.0: ("poisson", "count:poisson"), 2.0: ("gamma", "reg:gamma")}
        options = {} if self.power in names else {"tweedie_variance_power": self.power}
        lightgbm, xgboost = names.get(self.power, ("tweedie", "reg:tweedie"))
        catboost = f"Tweedie:variance_power={min(self.power, 1.999)}"  # it has no gamma loss
        return BoosterObjectives(
            lightgbm={"objective": lightgbm, **options},
            xgboost={"objective": xgboost, **options},
            catboost="Poisson" if self.power == 1 else catboost,
            weight_factor=1 / self.dispersion,
        )

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        means, power = predictions[:, 0].astype(float), self.power
        ratios = labels / means
        if power == 1:
            losses = ratios * np.log(ratios.clip(1e-300)) - ratios + 1
        elif power == 2:
            losses = ratios - np.log(ratios) - 1
        else:
            losses = (ratios ** (2 - power) / (2 - power) - ratios) / (1 - power) + 1 / (2 - power)
        return np.asarray(losses * self.compute_curvature(means))

    def link(self, predictions: Array) -> Array:
        return np.asarray(np.log(predictions.clip(MIN_MEAN)))

    def inverse_link(self, raw_predictions: Array) -> Array:
        return np.asarray(np.exp(raw_predictions.clip(-MAX_LOGIT, MAX_LOGIT)))

    def compute_gradient(self, predictions: Array, targets: Array) -> Array:
        return np.asarray((1 - targets / predictions) * self.compute_curvature(predictions))

    def compute_curvature(self, predictions: Array) -> Array:
        return np.asarray(predictions ** (2 - self.power) / self.dispersion)

    def estimate_max_hessian(self, labels: Array) -> Array:
        """Return twice the curvature at the label or the mean, since there is no true bound."""
        return 2 * self.compute_curvature(labels.clip(1))

    def fit_intercept(self, predictions: Array, targets: Array, weights: Array) -> float:
        """Return the offset that minimizes the loss, since a geometric mean is too low."""
        weights = weights * self.compute_curvature(predictions)[:, 0].astype(float)
        ratio = np.average((targets / predictions)[:, 0], weights=weights)
        return float(np.log(ratio)) if ratio else 0.0


class _LogLoss(Loss):
    has_identity_link = False

    def compute_curvature(self, predictions: Array) -> Array:
        return np.asarray(predictions * (1 - predictions))

    def estimate_max_hessian(self, labels: Array) -> float:
        return 0.25


class BinaryLogLoss(_LogLoss):
    """The log loss of the positive class's probability, with a logit link."""

    objectives = BoosterObjectives(
        {"objective": "binary"}, {"objective": "binary:logistic"}, "CrossEntropy"
    )

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        return np.asarray(-np.log(np.abs(predictions[:, 0] - (1 - labels)).clip(1e-15)))

    def link(self, predictions: Array) -> Array:
        clipped = predictions.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return np.asarray(np.log(clipped / (1 - clipped)))

    def inverse_link(self, raw_predictions: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-raw_predictions.clip(-MAX_LOGIT, MAX_LOGIT))))


@dataclass(frozen=True)
class MulticlassLogLoss(_LogLoss):
    """The log loss of one probability per class, whose inverse link is the softmax."""

    class_count: int

    @property
    def objectives(self) -> BoosterObjectives:
        return BoosterObjectives(
            lightgbm={"objective": "multiclass", "num_class": self.class_count},
            xgboost={"objective": "multi:softprob", "num_class": self.class_count},
            catboost="MultiClass",
        )

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        return np.asarray(-np.log(predictions[np.arange(len(labels)), labels].clip(1e-15)))

    def estimate_max_hessian(self, labels: Array) -> float:
        return 0.5  # XGBoost doubles the curvature

    def link(self, predictions: Array) -> Array:
        return np.asarray(np.log(predictions.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)))

    def inverse_link(self, raw_predictions: Array) -> Array:
        odds = np.exp((raw_predictions - raw_predictions.max(1, keepdims=True)).clip(-MAX_LOGIT))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))
