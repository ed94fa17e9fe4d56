"""Scoring of rows whose class was not seen in training, and which no model can predict.

A *class code* is the index of a training class; for a binary label, code 1 is the positive class.
The *extended classes* are the training classes together with the unseen ones.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from autostack.core import Array, Problem, Target, expand_probabilities
from autostack.core.problem import MAX_CLASS_COUNT
from autostack.data import LabelCodec, normalize_class, strings


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtendedTarget(Target):
    """Test labels in which the unseen classes have the codes -1, -2 and so on.

    Attributes:
        classes: The extended classes, in ascending order if `has_order`.
        indices_by_code: The index in `classes` of each class code. Negative codes index from the
            end. Shape (extended classes,).
        has_order: Whether the order of the extended classes is known.
    """

    classes: tuple[Any, ...]
    indices_by_code: Array
    has_order: bool

    @classmethod
    def from_target(cls, target: Target, column: pd.Series, label: LabelCodec) -> Self:
        """Give each unseen class its own code. Those beyond `MAX_CLASS_COUNT` share one.

        Args:
            target: The labels, with the code -1 for every unseen class.
            column: The original label of each row of `target`.
            label: The label encoding that was fitted in training.

        Returns:
            The target with the new codes.
        """
        is_unseen = target.values < 0
        text_indices, texts = strings.factorize_text(column[is_unseen])
        normalized = np.array([normalize_class(text) for text in texts], object)
        unseen_indices, unseen_classes = pd.factorize(normalized[text_indices])
        codes = target.values.copy()
        codes[is_unseen] = -1 - unseen_indices.clip(max=MAX_CLASS_COUNT - 1)
        classes = [*label.get_classes_by_code(), *unseen_classes[:MAX_CLASS_COUNT][::-1]]
        ranks = _rank_classes(classes, label)
        order = np.arange(len(classes)) if ranks is None else np.argsort(ranks)
        return cls(
            **vars(replace(target, values=codes)),
            classes=tuple(classes[index] for index in order),
            indices_by_code=np.argsort(order),
            has_order=ranks is not None,
        )

    @property
    def extended_problem(self) -> Problem:
        """The multiclass problem that has one output for each extended class."""
        return Problem("multiclass", len(self.classes))

    def to_multiclass(self) -> Target:
        """Return the labels as indices into `classes`."""
        return self._relabel(self.extended_problem, self.indices_by_code[self.values])

    def to_one_vs_rest(self) -> Target:
        """Return binary labels, in which every class but the positive one is negative."""
        return self._relabel(self.problem, self.values.clip(0))

    def extend_predictions(self, predicted: Array) -> Array:
        """Convert a model's output to match `to_multiclass`.

        Args:
            predicted: Class codes of shape (rows,), or probabilities of shape (rows, outputs).

        Returns:
            Indices into `classes`, or a probability for each of them: 0 for an unseen class.
        """
        if predicted.ndim == 1:
            return np.asarray(self.indices_by_code[predicted])
        probabilities = expand_probabilities(predicted)
        extended = np.zeros((len(predicted), len(self.classes)), predicted.dtype)
        extended[:, self.indices_by_code[: probabilities.shape[1]]] = probabilities
        return extended

    def _relabel(self, problem: Problem, values: Array) -> Target:
        return Target(problem, values, self.loss_weights, self.sample_weights, self.groups)


def _rank_classes(classes: list[Any], label: LabelCodec) -> list[Any] | None:
    """Return a sort key for each class, or None unless they are all numbers or ordered levels."""
    values = [normalize_class(value) for value in classes]
    if label.ordered:
        ranks = {normalize_class(level): rank for rank, level in enumerate(label.categories)}
        return [ranks[value] for value in values] if ranks.keys() >= set(values) else None
    return None if any(isinstance(value, str) for value in values) else values
