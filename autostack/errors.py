"""The exceptions that autostack raises, its logger, and the hint for a misspelled name."""

from __future__ import annotations  # lets `inspect.signature` work with TYPE_CHECKING imports

import logging
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from autostack.multi_label import MultiLabelPredictor
    from autostack.predictor import Predictor

logger = logging.getLogger("autostack")

_MAX_LISTED_NAMES = 20


class InputError(ValueError):
    """A table, recipe, option or file is invalid. The message states the cause."""


class OutputError(InputError):
    """An output file could not be written, for example because the disk is full."""


class PretrainedModelError(InputError):
    """A pretrained model or its library is unavailable, or differs from the one that was fitted."""


class TrainingError(InputError):
    """No model could be fitted on the training data."""


class UndefinedScoreError(TrainingError):
    """The models were fitted, but their out-of-fold score is NaN or infinite.

    Attributes:
        predictor: The fitted predictor.
    """

    predictor: Predictor

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        """Create the exception.

        Args:
            predictor: The fitted predictor.

        Returns:
            An exception whose message explains how to retrieve `predictor`.
        """
        exception = cls(
            f"metric {predictor.metric!r} is NaN or infinite on the out-of-fold predictions, so "
            "the fit could not be validated. Choose a metric that is defined for these labels and "
            "predictions. The models fitted so far are this exception's `predictor`."
        )
        exception.predictor = predictor
        return exception


class IncompleteFitError(TrainingError):
    """In a fit of several labels, one failed after others had finished. `__cause__` is the failure.

    Attributes:
        predictor: The predictor of the labels so far.
    """

    predictor: MultiLabelPredictor

    @classmethod
    def from_error(cls, error: Exception, predictor: MultiLabelPredictor) -> Self:
        """Create the exception.

        Args:
            error: The failure.
            predictor: The predictor of the labels so far.

        Returns:
            An exception with the message of `error`, and a note on how to retrieve `predictor`.
        """
        exception = cls(describe_error(error))
        exception.add_note(
            "The finished labels are this exception's `predictor`. "
            + _describe_recovery(cls, "predictor")
        )
        exception.predictor = predictor
        return exception


class SubmissionError(InputError):
    """`compete` or `Submission.save` failed after a fit had finished. `__cause__` is the failure.

    Attributes:
        predictors: The predictors of the finished fits, by target name.
    """

    predictors: dict[str, Predictor]

    @classmethod
    def from_error(cls, error: Exception, predictors: dict[str, Predictor]) -> Self:
        """Create the exception.

        Args:
            error: The failure.
            predictors: The predictors of the finished fits, by target name.

        Returns:
            An exception with the message of `error`, and a note on how to retrieve `predictors`.
        """
        exception = cls(describe_error(error))
        exception.add_note(
            "The finished fits are this exception's `predictors`. "
            + _describe_recovery(cls, "predictors")
        )
        exception.predictors = predictors
        return exception


class Interrupted(KeyboardInterrupt):
    """A fit was interrupted by Ctrl-C, SIGTERM or SIGHUP.

    Attributes:
        predictor: The best predictor at the time of the interruption. For a list of labels, it is
            a `MultiLabelPredictor` of the labels so far.
        earlier: For `compete` with several targets, the predictors of the preceding targets.
    """

    predictor: Predictor | Any  # as for `load`, single-label code needs no type narrowing
    earlier: tuple[Predictor, ...] = ()

    @classmethod
    def from_predictor(
        cls, predictor: Predictor | MultiLabelPredictor, earlier: tuple[Predictor, ...] = ()
    ) -> Self:
        """Create the exception.

        Args:
            predictor: The best predictor at the time of the interruption.
            earlier: The predictors of a competition's preceding targets.

        Returns:
            An exception whose message explains how to retrieve `predictor`.
        """
        exception = cls(
            f"The best stack so far is this exception's `predictor`: {predictor.summary()}. "
            + _describe_recovery(cls, "predictor")
        )
        exception.predictor = predictor
        exception.earlier = earlier
        return exception


def _describe_recovery(exception_type: type, attribute: str) -> str:
    """Explain how to retrieve an attribute of an exception that was not caught."""
    return (
        f"In a notebook or at a prompt, get it now with `import sys; {attribute} = "
        f"sys.last_value.{attribute}`. In a script, catch `autostack.{exception_type.__name__}`."
    )


def describe_error(error: Exception) -> str:
    """Format an exception as one line.

    Args:
        error: Any exception.

    Returns:
        Its message, after the name of its type unless it is an `InputError`.
    """
    message = " ".join(str(error).splitlines())
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message}"


def suggest_name(name: object, valid_names: Iterable[object]) -> str:
    """Build the hint for an error message about an unknown name.

    Args:
        name: The unknown name.
        valid_names: The accepted names. The comparison ignores case.

    Returns:
        A sentence that suggests the closest valid name or, if none is close, lists the first ones.
    """
    reprs = {str(valid_name).lower(): repr(valid_name) for valid_name in valid_names}
    if matches := get_close_matches(str(name).lower(), reprs, n=1):
        return f"Did you mean {reprs[matches[0]]}?"
    listed = ", ".join(list(reprs.values())[:_MAX_LISTED_NAMES])
    return f"Choose from {listed}{', ...' if len(reprs) > _MAX_LISTED_NAMES else ''}."
