"""Detection of stacking leakage: an upper-layer model that recovers labels from its inputs.

A row's out-of-fold prediction reflects all labels except that row's. From the original features,
an upper-layer model can approximate a model that was fitted on all labels, and the difference
between the two reveals the row's label. Such a model scores well out of fold and fails on new data.
Its output must *decrease* when a lower-layer prediction increases. The probe therefore perturbs
each lower-layer prediction, and measures the direction in which the output moves.

An upper layer's last feature columns are the lower layer's *blend* (its weighted average) and the
difference of each blended *input* from it, all as log-odds or standardized labels.
"""

from dataclasses import dataclass

import numpy as np

from autostack.core import Array, FeatureMatrix, Problem
from autostack.models.stack import Blend, count_difference_inputs

_MAX_NEGATIVE_RESPONSE = 0.1  # summed over the inputs; allows for noise in the measurement
_PROBE_ROWS = 100  # per input and fold
_PERTURBATION_STDS = 0.2  # trees would not react to a much smaller change


@dataclass(frozen=True)
class LeakageProbe:
    """Adds perturbed copies of validation rows, and measures a model's response to them.

    Attributes:
        effects: How perturbing each input changes the blend and each difference from the blend,
            shape (inputs, 1 + differences).
        problem: The problem type, which gives the link function and the number of outputs.
    """

    effects: Array
    problem: Problem

    @classmethod
    def from_blend(cls, blend: Blend, inputs: list[Array], problem: Problem) -> LeakageProbe:
        """Create the probe for the layer above a blend.

        Args:
            blend: The lower layer's blend.
            inputs: The out-of-fold predictions of its inputs, each of shape (rows, outputs).
            problem: The problem type.

        Returns:
            A probe that perturbs each input by a fixed fraction of its standard deviation.
        """
        on_blend = blend.scale * blend.weights[:, None]
        on_differences = np.eye(len(inputs), count_difference_inputs(inputs)) - on_blend
        stds = np.array([[np.nanstd(raw, axis=0).mean()] for raw in inputs])
        return cls(_PERTURBATION_STDS * stds * np.hstack([on_blend, on_differences]), problem)

    def append_probe_rows(self, matrix: FeatureMatrix) -> FeatureMatrix:
        """Append, for each input, a copy of the first rows with that input perturbed.

        Args:
            matrix: The validation rows of an upper layer.

        Returns:
            The validation rows, followed by the probe rows.
        """
        row_count = len(matrix)
        signs = self._draw_signs(row_count)
        extended = matrix[np.r_[:row_count, np.tile(np.arange(signs.shape[1]), len(signs))]]
        # Axes: i = input, b = block of feature columns, r = probe row, o = output.
        changes = np.einsum("ib,iro->irbo", self.effects, signs)
        changes = changes.reshape(len(extended) - row_count, -1)
        assert extended.lower_blend is not None
        extended.values[row_count:, -changes.shape[1] :] += changes
        extended.lower_blend[row_count:] += changes[:, : self.problem.output_count]
        return extended

    def compute_responses(self, predictions: Array, validation_count: int) -> Array:
        """Estimate the slope of a model's output with respect to each input.

        Args:
            predictions: Its predictions for `append_probe_rows`'s rows, shape (rows, outputs).
            validation_count: Number of rows before the probe rows.

        Returns:
            Output standard deviations per input standard deviation, shape (inputs,).
        """
        signs = self._draw_signs(validation_count)
        raw = self.problem.link(predictions)
        changes = raw[validation_count:].reshape(signs.shape) - raw[: signs.shape[1]]
        output_std = raw[:validation_count].std(axis=0).mean() + 1e-6
        return np.asarray((changes * signs).mean(axis=(1, 2)) / _PERTURBATION_STDS / output_std)

    def _draw_signs(self, validation_count: int) -> Array:
        """Return the same random +1 or -1 on every call, shape (inputs, probe rows, outputs)."""
        shape = (len(self.effects), min(validation_count, _PROBE_ROWS), self.problem.output_count)
        return np.random.default_rng(0).choice([-1.0, 1.0], shape)


def indicates_leakage(responses_by_fold: list[Array]) -> bool:
    """Decide whether a model's output decreases too much when its inputs increase.

    Args:
        responses_by_fold: The result of `LeakageProbe.compute_responses` for each fold.

    Returns:
        Whether the summed negative responses, averaged over the folds, exceed the tolerance.
    """
    return bool(-np.minimum(responses_by_fold, 0).sum(axis=1).mean() > _MAX_NEGATIVE_RESPONSE)
