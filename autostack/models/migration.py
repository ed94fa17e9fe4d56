"""Conversion of a saved predictor's records from format 1 to format 2.

A record is a saved dataclass, stored as `{tag: {key: value}}` (see docs/format.md). The two formats
differ in the names of tags and keys, and format 2 has further keys, whose fields have defaults.
`_ANY_TAG` renames a key in every record that has it, and `_RENAMES` lists the other changes by old
tag. Unlisted names are the same in both formats.
"""

from typing import Any

import numpy as np

from autostack.data.date_parsing import DateFormat


def _rename(new_tag: str | None = None, /, **new_keys: str) -> tuple[str | None, dict[str, str]]:
    """Describe a record's changes: its new tag, if it has one, and `old_key="new_key"` pairs."""
    return new_tag, new_keys


_ANY_TAG = {"centres": "centers", "dense": "encoder", "starts": "offsets", "width": "output_count"}
_RENAMES = {
    "arithmetic": _rename(pairs="operands"),
    "averaged": _rename("label_average", averages="model"),
    "background": _rename(words="tfidf_coordinates", word_weights="tfidf_values"),
    "bag": _rename(members="fold_models", votes="uses_voting"),
    "bins": _rename("binner", columns="column_indices"),
    "blend": _rename(stretch="scale"),
    "blend_below": _rename("lower_blend"),
    "category_column": _rename(slips="aliases"),
    "conformal": _rename(scores="conformity_scores", count="row_count", spread="scale_model"),
    "date_column": _rename(format="value_format", strays="unparsed_examples"),
    "decision": _rename("decision_rule", boosts="class_weights", cuts="rank_thresholds"),
    "dense": _rename(
        "dense_encoder", columns="column_indices", shapes="encodings", spreads="scales"
    ),
    "deviations": _rename("group_deviations", columns="column_indices", means="group_means"),
    "diagnosis": _rename("diagnostics"),
    "estimator": _rename(fitted="estimator"),
    "grids": _rename("grid_encoder", bins="binner", cells="cell_encoder"),
    "kernel": _rename(metric="projection"),
    "label": _rename(positive="positive_index", spelling="value_format"),
    "lookups": _rename("lookup_encoder"),
    "member": _rename(
        "fold_model", views="transformers", parts="components", warp="target_transform"
    ),
    "neighbours": _rename("knn", count="neighbor_count"),
    "net": _rename("mlp", layers="parameters"),
    "number_column": _rename(spelling="value_format", strays="unparsed_examples"),
    "number_spelling": _rename("number_format"),
    "out_of_fold": _rename(labelled="row_indices"),
    "predictor": _rename(
        weight="weight_column",
        decision="decision_rule",
        recipe="recipe_json",
        standings="leaderboard",
        out_of_fold="oof",
        history="score_history",
        diagnosis="diagnostics",
    ),
    "problem": _rename(centre="label_mean", spread="label_std"),
    "spread": _rename(
        "residual_scale", columns="column_indices", edges="bin_edges", factors="bin_factors"
    ),
    "standing": _rename("leaderboard_row"),
    "target": _rename(weights="loss_weights", given_weights="sample_weights"),
    "text_column": _rename(rarity="idf"),
    "trees": _rename(outputs="output_indices", level_sets="category_bitsets", leaves="leaf_values"),
    "warp": _rename("log_target_transform", zero="origin", spread="log_std", ceiling="max_log"),
    "word_scores": _rename("text_ridge"),
}


def migrate_format_1(tag: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Convert one record from format 1 to format 2.

    Args:
        tag: The record's tag in format 1, or "dict" for a plain dictionary. The keys of a
            dictionary are user data, such as model names, and are never renamed.
        fields: Its values, by their keys in format 1.

    Returns:
        The tag in format 2, and the same values by their keys in format 2.
    """
    new_tag, record_keys = _RENAMES.get(tag, (None, {}))
    new_keys = {} if tag == "dict" else _ANY_TAG | record_keys
    if tag == "date_column":  # it held only the format of the days, and all times were in UTC
        fields = fields | {"format": DateFormat(fields["format"], "UTC", fields["origin"])}
    if tag == "number_spelling":
        fields = fields | {"is_dash_zero": False}
    if tag == "arithmetic":  # every formula had one term
        fields = fields | {
            key: np.expand_dims(fields[key], -1) for key in ("factors", "operations")
        }
    return new_tag or tag, {new_keys.get(key, key): value for key, value in fields.items()}
