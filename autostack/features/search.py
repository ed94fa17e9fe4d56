"""A beam search for generated features that explain what a short boosting run could not.

A *candidate* is one row of an array that describes a feature, such as the columns and operations of
a formula. Each round extends the best candidates of the previous round by one column. A candidate
is scored through its *codes*, which discretize its values. The search sees only a fold's training
rows, so it cannot leak into out-of-fold scores. The constants are empirical.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from autostack.core import Array, jit

_SMOOTHING_ROWS = 4.0
_MAX_CHUNK_VALUES = 200_000  # candidates times rows, so that their codes stay in the CPU cache
_SHORTLIST_FACTOR = 5  # times the features per round
_EXTENDED_TOP_COUNT = 4  # of the highest-scoring candidates, whether selected or not


@dataclass(frozen=True, kw_only=True)
class FeatureSearch:
    """One search over one kind of feature.

    Attributes:
        residuals: Shape (targets, rows), float32, with unit variance. The search modifies them.
        extend: Maps candidates to all candidates with one more column.
        compute_codes: Maps candidates to their codes, of shape (candidates, rows) and type int32.
        code_count: The exclusive upper bound of the codes.
        update_rate: The fraction of a selected feature's effect to subtract from the residuals.
    """

    residuals: Array
    extend: Callable[[Array], Array]
    compute_codes: Callable[[Array], Array]
    code_count: int
    update_rate: float

    def run(self, candidates: Array, round_count: int, count_per_round: int) -> list[Array]:
        """Select features.

        The next round extends the selected candidates and the highest-scoring ones. These differ,
        because the latter are often near-copies of each other.

        Args:
            candidates: Those of the first round.
            round_count: Maximum number of rounds.
            count_per_round: Maximum number of features that a round selects.

        Returns:
            The selected candidates, possibly none.
        """
        selected: list[Array] = []
        for remaining_rounds in reversed(range(round_count)):
            if not len(candidates):
                break
            chunk_size = _MAX_CHUNK_VALUES // self.residuals.shape[1] + 1
            chunks = np.split(candidates, range(chunk_size, len(candidates), chunk_size))
            scores = np.concatenate(list(map(self._score_codes, map(self.compute_codes, chunks))))
            order = np.argsort(-scores, kind="stable")
            shortlist = candidates[order[: _SHORTLIST_FACTOR * count_per_round]]
            indices = self._select_greedily(self.compute_codes(shortlist), count_per_round)
            selected += list(shortlist[indices])
            if remaining_rounds:
                top_indices = range(min(_EXTENDED_TOP_COUNT, len(shortlist)))
                candidates = self.extend(shortlist[sorted({*indices, *top_indices})])
        return selected

    def _score_codes(self, codes: Array) -> Array:
        scores = np.empty(len(codes), np.float32)
        jit.screening.score_codes(codes, self.code_count, self.residuals, _SMOOTHING_ROWS, scores)
        return scores

    def _select_greedily(self, codes: Array, max_count: int) -> list[int]:
        """Take the best feature, subtract what it explains from the residuals, and repeat."""
        indices: list[int] = []
        while len(indices) < min(max_count, len(codes)):
            scores = self._score_codes(codes)
            scores[indices] = -np.inf
            if scores.max() <= 0:
                break
            indices.append(int(scores.argmax()))
            best = codes[indices[-1]]
            counts = np.bincount(best)[best] + _SMOOTHING_ROWS
            for values in self.residuals:
                predictions = (np.bincount(best, values)[best] - values) / counts
                slope = np.clip(predictions @ values / (predictions @ predictions + 1e-9), 0, 1)
                values -= self.update_rate * slope * predictions
        return indices


def pair_with_columns(candidates: Array, columns: Array) -> Array:
    """Return one row for each candidate and column: the candidate, followed by the column index."""
    repeated = candidates.repeat(len(columns), axis=0)
    return np.column_stack([repeated, np.tile(columns, len(candidates))])
