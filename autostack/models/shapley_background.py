"""The background dataset for Shapley values, which is synthetic to avoid saving training rows.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import numpy as np
from scipy import sparse

from autostack.core import Array, FeatureMatrix, concatenate_tfidf, record
from autostack.data import Schema
from autostack.data.text_encoder import TextEncoder

_BACKGROUND_ROWS = 32
_MAX_SAMPLE_ROWS = 4_000
_SAMPLE_VALUES = 500_000  # rows times features


@record("background")
class ShapleyBackground:
    """Synthetic rows that follow the marginal distribution of each training column.

    Each column holds evenly spaced quantiles and is shuffled independently, so a row equals a
    training row only by chance.

    Attributes:
        values: The dense features. Shape (rows, features), float32.
        tfidf_coordinates: The row and term indices of the nonzero TF-IDF values of the text
            columns. Shape (2, nonzeros).
        tfidf_values: Those values. Shape (nonzeros,).
    """

    values: Array
    tfidf_coordinates: Array
    tfidf_values: Array

    @classmethod
    def from_matrix(cls, schema: Schema, matrix: FeatureMatrix) -> ShapleyBackground:
        """Generate the background from a random sample of the training rows.

        The sample has about `_SAMPLE_VALUES` values, plus 100 rows so that even a very wide table
        has enough rows for its quantiles. The terms of each text are drawn at random from the
        whole sample, and its dense features are rebuilt from them, so no training text is saved.

        One table column can be encoded as several features, which must stay consistent, so its
        quantiles are whole encoded values sorted by one feature. For a text column, that is the
        last feature, the text's length. For any other column it is the first, such as the
        timestamp of a date column. The 0.5 selects the midpoint of each quantile interval.

        Args:
            schema: The column encoders that produced `matrix`.
            matrix: The training features. `is_category` has one element per feature.

        Returns:
            The background.
        """
        rng = np.random.default_rng(0)
        size = min(len(matrix), _MAX_SAMPLE_ROWS, 100 + _SAMPLE_VALUES // len(matrix.is_category))
        sample = matrix[rng.choice(len(matrix), size, replace=False)]
        ranks = ((np.arange(_BACKGROUND_ROWS) + 0.5) * size / _BACKGROUND_ROWS).astype(int)
        text_encoders = _get_text_encoders(schema)
        blocks, tfidf_blocks = [], []
        for name, column in schema.split_by_column(sample).items():
            # The last feature of a text column is its length.
            sort_key = column.values[:, -1 if name in text_encoders else 0]
            rows = rng.permutation(np.argsort(sort_key, kind="stable")[ranks])
            blocks.append(column.values[rows])
            if encoder := text_encoders.get(name):
                tfidf_blocks.append(encoder.shuffle_terms(column.tfidf, rows, rng))
                blocks[-1] = encoder.build_features(tfidf_blocks[-1], sort_key[rows])
                if encoder.embedding:
                    embedded = column.values[:, encoder.components.shape[1] : -1]
                    embedded = _sample_embeddings(embedded, sort_key[rows], rng)
                    blocks[-1] = encoder.insert_embedding(blocks[-1], embedded)
        tfidf = concatenate_tfidf(tfidf_blocks)
        nonzeros = sparse.coo_array((0, 0) if tfidf is None else tfidf, dtype=np.float32)
        return cls(np.hstack(blocks, dtype=np.float32), np.array(nonzeros.coords), nonzeros.data)

    def to_matrix(self, schema: Schema) -> FeatureMatrix:
        """Convert the background to model input.

        Args:
            schema: The schema that was passed to `from_matrix`.

        Returns:
            The background rows.
        """
        term_count = sum(len(encoder.terms) for encoder in _get_text_encoders(schema).values())
        nonzeros = self.tfidf_values, tuple(self.tfidf_coordinates)
        tfidf = sparse.csr_array(nonzeros, (len(self.values), term_count)) if term_count else None
        return FeatureMatrix(self.values, schema.is_category, tfidf)


def _sample_embeddings(embedded: Array, lengths: Array, rng: np.random.Generator) -> Array:
    """Draw from a normal distribution per component, since a real embedding reveals its text."""
    present = np.ma.masked_invalid(embedded)
    means, stds = present.mean(axis=0).filled(0), present.std(axis=0).filled(0)
    sample = rng.normal(means, stds, (len(lengths), len(means)))
    return np.where(lengths[:, None] > 0, sample, np.nan)


def _get_text_encoders(schema: Schema) -> dict[str, TextEncoder]:
    return {column.name: column for column in schema.columns if isinstance(column, TextEncoder)}
