"""The validated parts of a recipe: search spaces, model configs, layers and defaults for `fit`."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from autostack.core import ProblemType
from autostack.errors import InputError, suggest_name
from autostack.features import FEATURE_GENERATORS, SEARCHING_GENERATORS
from autostack.learners import FAMILIES

UNPIN_HINT = "Set layer.N.weights to false to learn the weights instead."


def _require_key_of(registry: Mapping[str, object]) -> AfterValidator:
    """Return a validator that rejects a name that is not in `registry`, with a suggestion."""

    def validate_name(name: str) -> str:
        if name not in registry:
            raise ValueError(f"{name!r} is unknown. {suggest_name(name, registry)}")
        return name

    return AfterValidator(validate_name)


def _validate_trial_count(value: object) -> object:
    if value != "auto" and not (type(value) is int and value >= 0):
        raise ValueError(f"must be an integer of 0 or more, or 'auto'; got {value!r}")
    return value


type TrialCount = Annotated[int | Literal["auto"], BeforeValidator(_validate_trial_count)]
type FamilyName = Annotated[str, _require_key_of(FAMILIES)]
type FeatureName = Annotated[str, _require_key_of(FEATURE_GENERATORS)]
type Count = Annotated[int, Field(ge=1, strict=True)]


class Section(pydantic.BaseModel):
    """An immutable table of a recipe, which rejects an unknown key and suggests a known one."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Unpickle, with the defaults of the keys that an earlier release did not have."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            vars(self).setdefault(name, field.get_default(call_default_factory=True))

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, section: Any) -> Any:
        for key in section if isinstance(section, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest_name(key, cls.model_fields)}")
        return section


class ParameterRange(Section):
    """The values that tuning may try for one hyperparameter: an interval or a list of choices.

    Attributes:
        low: Inclusive lower bound.
        high: Inclusive upper bound.
        log: Whether to sample the interval on a logarithmic scale.
        choices: Categorical values. If there are any, they are used instead of the interval.
    """

    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    choices: tuple[bool | int | float | str | None, ...] = ()

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not self.choices and (self.low is None or self.high is None or self.low > self.high):
            raise ValueError(f"set choices, or low <= high; got low={self.low}, high={self.high}")
        if self.log and not (self.low or 0) > 0:
            raise ValueError(f"low must be above 0 when log is true; got {self.low}")
        return self


class ModelConfig(Section):
    """One model of a portfolio, which is trained once per fold to form a bag.

    Attributes:
        family: The model family, a key of `autostack.learners.FAMILIES`.
        features: The feature generators to fit inside each fold, such as target encoding.
        start: The initial prediction whose residuals the model fits: a constant ("scratch"), a
            linear model ("linear") or the lower blend ("blend").
        log_label: Whether to train on the logarithm of a skewed, non-negative regression label.
            It has no effect on other labels.
        timeless: With time-series splits, whether to mask features that are monotonic in time.
        local_level: With `timestamp`, whether a layer 1 model starts from an intercept that drifts
            over time, overall and by category.
        time_series_only: Whether to skip this config unless the splits are time-series splits.
        keep: Number of generated features to retain, by their gain in a short boosting run. None
            retains all.
        search_width: Multiplies the number of features that "arithmetic" and "crosses" select.
        steps: A fixed number of training steps (boosting rounds, trees, mini-batches, neighbors or
            penalty values). None selects the number by out-of-fold loss.
        repeats: Maximum number of cross-validation repeats. None uses `Recipe.repeats`.
        least_weight: A minimum blend weight w, which this bag gets regardless of its score: the
            layer outputs `(1 - w) * learned blend + w * this bag`.
            It is ignored with a holdout or voting and, unless `time_series_only` is set, with
            time-series splits.
        settings: Hyperparameters, validated by the family's `params_class`.
        space: Ranges by hyperparameter name. If there are any, this config is tuned in a separate
            Optuna study instead of its family's.
    """

    family: FamilyName
    features: tuple[FeatureName, ...] = ("categories", "text")
    start: Literal["scratch", "linear", "blend"] = "scratch"
    log_label: bool = False
    timeless: bool = False
    local_level: bool = False
    time_series_only: bool = False
    keep: Count | None = None
    search_width: Annotated[Count, Field(le=16)] = 1
    steps: Count | None = None
    repeats: Count | None = None
    least_weight: float = Field(default=0.0, ge=0, lt=1)
    settings: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, ParameterRange] = Field(default_factory=dict)

    def get_search_width(self, generator: str) -> int:
        """Return `search_width` if it applies to the feature generator of that name, else 1."""
        return self.search_width if generator in SEARCHING_GENERATORS else 1

    @field_validator("settings")
    @classmethod
    def _validate_settings(cls, settings: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Validate the hyperparameters against the family's class, without adding its defaults."""
        if family := info.data.get("family"):  # absent if it failed validation
            return FAMILIES[family].params_class(**settings).model_dump(include=set(settings))
        return settings

    @model_validator(mode="after")
    def _validate_field_combinations(self) -> Self:
        if self.start != "scratch" and not FAMILIES[self.family].supports_init:
            raise ValueError(f"start must be 'scratch' for {self.family}; got {self.start!r}")
        if self.local_level and not FAMILIES[self.family].supports_init:
            raise ValueError(f"local_level must be false for {self.family}; got true")
        if self.log_label and self.start == "blend":  # the blend is on the untransformed scale
            raise ValueError("log_label must be false when start is 'blend'; got true")
        if self.family == "estimator" and "estimator" not in self.settings:
            raise ValueError("settings.estimator is missing; add it with Recipe.with_estimator")
        if self.family == "estimator" and self.steps not in (None, 1):
            raise ValueError(f"steps must be 1 or unset for an estimator; got {self.steps}")
        if self.family == "external" and (
            not self.settings or self.log_label or self.steps not in (None, 1)
        ):
            raise ValueError("an external model needs settings.columns, and no log_label or steps")
        _check_space(self.family, self.space, self.settings)
        return self


class LayerConfig(Section):
    """The models, search spaces and time allocation of one layer.

    Attributes:
        share: The layer's part of the time limit, relative to the other layers' `share`.
        trials: Maximum number of Optuna trials. "auto" raises it with the time and the workers.
        portfolio: Model configs by name, in training order. A value of `false` removes a config
            that is inherited from another recipe or layer.
        space: Search spaces, by family and then by hyperparameter name.
        weights: Fixed blend weights by config name, with "blend" for the lower blend. With None or
            `false`, the weights are learned.
    """

    share: float = Field(default=1.0, gt=0, allow_inf_nan=False, strict=True)
    trials: TrialCount = 0
    portfolio: dict[str, ModelConfig]
    space: dict[FamilyName, dict[str, ParameterRange]] = Field(default_factory=dict)
    weights: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] | None = None

    def drop_time_series_models(self) -> LayerConfig:
        """Return a copy without the model configs that set `time_series_only`."""
        portfolio = {key: item for key, item in self.portfolio.items() if not item.time_series_only}
        return self.model_copy(update={"portfolio": portfolio})

    @field_validator("portfolio", mode="before")
    @classmethod
    def _drop_removed_configs(cls, portfolio: Any) -> Any:
        if not isinstance(portfolio, dict):
            return portfolio
        return {name: config for name, config in portfolio.items() if config is not False}

    @field_validator("weights", mode="before")
    @classmethod
    def _convert_false_to_none(cls, weights: Any) -> Any:
        return None if weights is False else weights

    @model_validator(mode="after")
    def _validate_field_combinations(self) -> Self:
        """Check the rules that involve several fields or model configs.

        Tuning trials get names that contain "_trial", so a layer with search spaces reserves those.
        Fixed weights must name exactly the configs of the portfolio, and optionally "blend".
        """
        configs = self.portfolio.items()
        weighted = [name for name, c in configs if c.least_weight and not c.time_series_only]
        if len(weighted) > 1:
            raise ValueError(f"only one model in a layer may set least_weight; got {weighted}")
        for family, ranges in self.space.items():
            _check_space(family, ranges, settings={})
        if not (self.portfolio or self.weights):
            raise ValueError("portfolio must contain at least 1 model; got none")
        for name in self.portfolio:
            if name == "blend" or ("_trial" in name and self.space):
                raise ValueError(f"portfolio name {name!r} is reserved for blends or tuning trials")
        unmatched = (set(self.weights or ()) ^ set(self.portfolio)) - {"blend"}
        if self.weights and unmatched:
            raise ValueError(f"{min(unmatched)!r} must be in portfolio and weights. {UNPIN_HINT}")
        return self


class FitKeywords(Section):
    """Defaults for the `autostack.fit` keywords of the same names.

    An argument passed to `fit` takes precedence, except that `ignore` and `column_kinds` are
    merged with it.

    Attributes:
        problem_type: "binary", "multiclass" or "regression".
        metric: A name, a function or a scorer.
        positive_class: The positive class of a binary label.
        weight: Name of the sample weight column.
        group: Name of the column whose groups stay within one fold.
        timestamp: Name of the time column, which selects time-series cross-validation.
        gap: The time left out between training and validation rows in time-series splits.
        folds: Name of the column that assigns rows to folds, or True if the recorded fit used
            custom splits that no column holds.
        exposure: Name of the column to which the expected label is proportional.
        monotone_constraints: 1 (increasing) or -1 (decreasing) by column name.
        quantiles: The quantile levels to predict.
        ignore: Names of columns to exclude.
        column_kinds: Column types by column name, overriding type inference.
    """

    problem_type: ProblemType | None = None
    metric: str | Callable[..., float] | None = None
    positive_class: bool | int | float | str | None = None
    weight: str | None = None
    group: str | None = None
    timestamp: str | None = None
    gap: float | str | None = None
    folds: str | Literal[True] | None = None
    exposure: str | None = None
    monotone_constraints: dict[str, int] | None = None
    quantiles: tuple[float, ...] | None = None
    ignore: tuple[str, ...] = ()
    column_kinds: dict[str, str] = Field(default_factory=dict)


def convert_distribution(name: str, distribution: Any) -> dict[str, Any]:
    """Convert an Optuna distribution or a list of choices to the fields of a `ParameterRange`."""
    from optuna.distributions import FloatDistribution, IntDistribution

    values = getattr(distribution, "choices", distribution)
    if isinstance(distribution, FloatDistribution | IntDistribution):
        if distribution.step == (1 if isinstance(distribution, IntDistribution) else None):
            return {"low": distribution.low, "high": distribution.high, "log": distribution.log}
    elif isinstance(values, list | tuple | range | np.ndarray):
        choices = [value.item() if isinstance(value, np.generic) else value for value in values]
        if all(isinstance(choice, int | float | str | None) for choice in choices):
            return {"choices": choices}
    expected = "an Optuna distribution without a step, or a list of numbers or strings"
    raise InputError(f"space[{name!r}] must be {expected}; got {distribution!r}.")


def _check_space(family: str, space: dict[str, ParameterRange], settings: dict[str, Any]) -> None:
    """Raise `ValueError` unless the family accepts each bound and choice along with `settings`."""
    for name, value_range in space.items():
        for value in value_range.choices or (value_range.low, value_range.high):
            try:
                FAMILIES[family].params_class(**settings | {name: value})
            except pydantic.ValidationError as error:
                raise ValueError(f"space for {family}.{format_error(error)}") from None


def format_error(error: pydantic.ValidationError) -> str:
    """Format the first error of a validation as `dotted.key: message`."""
    details = error.errors()[0]
    key = ".".join(str(part) for part in details["loc"] if part != "[key]")
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        message = "unknown setting for this family"
    elif details["type"] not in ("value_error", "missing"):
        message += f"; got {details['input']!r}"
    return f"{key}: {message}" if key else message
