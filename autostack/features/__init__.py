"""Feature engineering inside a cross-validation fold, fitted on the fold's training rows only.

`FEATURE_GENERATORS` maps each name that a recipe (the TOML configuration) can list under `features`
to a *generator*: a function that fits additional columns, or returns None if the data has no
suitable input columns. The generators compute:

- "categories": target encoding of high-cardinality categorical columns.
- "encoded": target encoding of discrete columns, including numeric ones whose values repeat.
- "crosses": target encoding of combinations of discrete columns.
- "grids": target encoding of pairs of binned numeric columns.
- "arithmetic": sums, differences, products and ratios of numeric columns.
- "groups": deviations of numeric columns from their mean within each category.
- "text": the predictions of a ridge regression on TF-IDF vectors.
"""

from collections.abc import Callable

from autostack.features import (
    arithmetic,
    crosses,
    grid_encoding,
    group_statistics,
    target_encoding,
    text,
)
from autostack.features.base import FeatureContext, GeneratedFeatures

FEATURE_GENERATORS: dict[str, Callable[[FeatureContext], GeneratedFeatures | None]] = {
    "categories": target_encoding.encode_high_cardinality_columns,
    "encoded": target_encoding.encode_discrete_columns,
    "crosses": crosses.encode_crosses,
    "grids": grid_encoding.encode_grids,
    "arithmetic": arithmetic.generate_arithmetic,
    "groups": group_statistics.generate_group_deviations,
    "text": text.fit_text_ridge,
}
SEARCHING_GENERATORS = frozenset({"arithmetic", "crosses"})  # those that read `search_width`
