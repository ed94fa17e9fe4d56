"""The HTML report of a predictor: one page, without scripts or external resources.

The leaderboard has a row for each *bag* (the fold models of one model config) and each *blend*
(a layer's weighted average). A bag's source is "portfolio" (a preset config) or "tuned" (an Optuna
trial). *Known rows* repeat a training row or entity, and the others are *new rows*.

`state` is the fitted predictor. `schema.needed` lists the columns that it uses, `score_history` has
the (seconds, score) progress of the fit, and a blend's `prior` is the best constant prediction,
in log-odds for classification. `diagnostics` holds the confusion matrix or the residual histogram
(`counts`). If the matrix has more rows than `diagnostics.classes`, the last one pools the rest.
"""

import json
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix
from autostack.data import categories, encoders, text_encoder
from autostack.data.number_parsing import NumberFormat
from autostack.inspection import charts, partial_dependence, permutation_importance
from autostack.inspection.column_values import decode_values
from autostack.inspection.drift import detect_drift
from autostack.inspection.evaluator import (
    Evaluator,
    LabeledRows,
    compute_quantile_scores,
    list_quantile_names,
)
from autostack.inspection.permutation_importance import TestSet, compute_importance
from autostack.metrics import DecisionRule, compute_scores, evaluation
from autostack.models.diagnostics import Diagnostics
from autostack.models.stack import Stack
from autostack.models.state import PredictorState

if TYPE_CHECKING:
    from autostack.multi_label import MultiLabelPredictor

_MAX_IMPORTANCE_ROWS = 2_000
_TOP_COLUMN_COUNT = 32  # about twice as many as the report lists
_MAX_LISTED_CATEGORIES = 5
_DEPENDENCE_COLUMN_COUNT = 4
_MAX_DEPENDENCE_ROWS = 200
_MAX_DEPENDENCE_CLASSES = 4  # page.html has a color for each
_MAX_DEPENDENCE_CATEGORIES = 8
_DEPENDENCE_GRID_SIZE = 20
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("autostack.inspection"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(evaluator: Evaluator, labeled: LabeledRows | None) -> str:
    """Render the report of one predictor.

    Args:
        evaluator: The fitted predictor and its metric.
        labeled: The rows for the test scores, the diagnostics, the importance and the drift. If it
            is None or the training table, the diagnostics are out of fold, and importance is the
            change in the predictions on synthetic rows.

    Returns:
        The HTML document.
    """
    body = _render_sections(evaluator, labeled, id_suffix="")
    title = f"Predictor of {evaluator.state.label.name}"
    return render_template("page.html", title=title, body=body)


def render_multi_label_report(
    predictor: MultiLabelPredictor, inputs: list[tuple[Evaluator, LabeledRows | None]]
) -> str:
    """Render one HTML document with a table of the labels, and then the report of each.

    `inputs` has the evaluator and the labeled rows, if any, of each label of `predictor`.
    """
    bodies = [
        _render_sections(evaluator, labeled, id_suffix=f"-{number}")
        for number, (evaluator, labeled) in enumerate(inputs, start=1)
    ]
    body = render_template("labels.html", predictor=predictor, bodies=bodies)
    title = f"Predictors of {', '.join(predictor.labels)}"
    return render_template("page.html", title=title, body=body)


def _render_sections(evaluator: Evaluator, labeled: LabeledRows | None, id_suffix: str) -> str:
    """Render one predictor's part of a page. `id_suffix` makes the IDs of its sections unique."""
    state, label = evaluator.state, evaluator.state.label
    labeled = None if labeled is None or labeled.is_training else labeled
    leaderboard = evaluator.build_leaderboard(labeled if evaluator.metric_source else None, None)
    test_scores = baseline_scores = quantile_scores = dict[str, float]()
    subsets: dict[str, tuple[int, float | None]] = {}  # the count and score of new and known rows
    if labeled:
        matrix, target = labeled.matrix, labeled.target
        # If the fit's metric is a scorer object that was not saved, this is the default metric.
        metric = evaluation.resolve_metric(evaluator.metric_source, label, target)
        test = TestSet(matrix, target, metric)
        final_name = state.stack.model_names[-1]
        outputs = state.predict_by_model(matrix, [final_name, *list_quantile_names(state)])
        predictions = outputs[final_name]
        quantile_scores = compute_quantile_scores(state, outputs, target)
        diagnostics = Diagnostics.from_predictions(target, predictions, state.decision_rule)
        test_scores = compute_scores(metric, label, target, predictions, state.decision_rule)
        for name, rows in _partition_known_rows(state.stack, matrix).items():
            subset = (target[rows], predictions[rows], state.decision_rule)
            subsets[name] = (len(rows), metric.compute_score(*subset) if len(rows) else None)
        importance = compute_importance(
            state, test, rows=_MAX_IMPORTANCE_ROWS, top_count=_TOP_COLUMN_COUNT
        )
        prior = label.problem.inverse_link(state.stack.layers[0].blend.prior[None])
        baseline = np.repeat(prior, len(target), axis=0)
        if (exposure := state.stack.get_exposure(matrix)) is not None:
            baseline *= exposure[:, None]
        baseline_scores = compute_scores(metric, label, target, baseline, DecisionRule())
    else:
        matrix = state.background.to_matrix(state.schema)
        diagnostics = state.diagnostics
        importance = permutation_importance.compute_sensitivity(state, _TOP_COLUMN_COUNT)
    importance = importance[importance.index.isin(state.schema.needed)]
    class_names = [label.get_classes_by_code()[code] for code in diagnostics.classes]
    history = state.score_history[np.isfinite(state.score_history).all(axis=1)]
    return render_template(
        "report.html",
        state=state,
        leaderboard=leaderboard.to_dict("records"),
        id_suffix=id_suffix,
        test_row_count=len(matrix),
        test_scores=test_scores,
        baseline_scores=baseline_scores,
        quantile_scores=quantile_scores,
        subsets=subsets,
        keywords=json.loads(state.recipe_json).get("keywords", {}),
        importance=importance,
        drift=detect_drift(state, labeled.frame) if labeled and state.drift_reference else None,
        dependences=_compute_dependences(state, matrix, importance.index),
        dependence_row_count=min(len(matrix), _MAX_DEPENDENCE_ROWS),
        diagnostics=diagnostics,
        rates=_compute_rates(diagnostics),
        class_names=[*class_names, "others"][: len(diagnostics.counts)],
        gains=_build_gain_table(leaderboard, state.lower_is_better),
        describe_encoding=_describe_encoding,
        history=history,
    )


def render_template(name: str, **variables: Any) -> str:
    """Render a Jinja template with HTML escaping.

    Args:
        name: A file name in the `templates` directory.
        **variables: The template's variables. An undefined variable is an error.

    Returns:
        The rendered HTML.
    """
    return _ENVIRONMENT.get_template(name).render(variables, charts=charts)


def _format_number(value: float | None, digits: int = 5) -> str:
    """Format to `digits` significant digits, with no positive exponent below 1e12; NaN is blank."""
    if value is None or np.isnan(value):
        return ""
    rounded = float(f"{value:.{digits}g}")
    is_large_integer = 10 ** (digits - 1) <= abs(rounded) < 1e12
    return f"{rounded:,.0f}" if is_large_integer else f"{rounded:,.{digits}g}"


def _format_change(score: float | None, previous: float | None) -> str:
    """Format the relative change from `previous` to `score`; blank if either is missing or 0."""
    change = (score - previous) / abs(previous) if score and previous else np.nan
    return "" if np.isnan(change) else f"{change:+z.2%}"


def _format_date(days: float) -> str:
    """Format a number of days since 1970, with the time unless it is midnight."""
    text = str(np.datetime64(round(days * 24 * 60), "m"))
    return text.removesuffix("T00:00").replace("T", " ")


def _partition_known_rows(stack: Stack, matrix: FeatureMatrix) -> dict[str, Array]:
    """Return the indices of the new and of the known rows, if the stack distinguishes them."""
    if stack.known_rows is None:
        return {}
    reserved = stack.reserved_columns
    features = reserved.mask_features(matrix) if reserved else matrix
    is_known = stack.known_rows.row_filter.contains(features)
    return {"New": np.flatnonzero(~is_known), "Known": np.flatnonzero(is_known)}


def _compute_rates(diagnostics: Diagnostics) -> pd.DataFrame | None:
    """Return the points of a binary label's curves by threshold; None unless both classes occur."""
    histogram = diagnostics.histogram
    if histogram is None or not histogram.counts.any(axis=0).all():
        return None
    return pd.DataFrame(histogram.compute_rates(), histogram.thresholds)


def _compute_dependences(
    state: PredictorState, matrix: FeatureMatrix, ranked_names: pd.Index
) -> list[dict[str, Any]]:
    """Compute the partial dependence on the first columns that have two or more plottable values.

    Each result has the column's `name` and `kind`, and `means`: a dataframe indexed by its values
    (days since 1970 for a date), with a column for the label or for each plotted class.
    """
    label = state.label
    output_names = {0: label.positive_class if label.problem.type == "binary" else label.name}
    if label.problem.type == "multiclass":
        codes = np.argsort(-state.stack.layers[0].blend.prior)[:_MAX_DEPENDENCE_CLASSES]
        output_names = {code: label.classes[code] for code in sorted(codes)}
    encoders_by_name = {encoder.name: encoder for encoder in state.schema.columns}
    columns = state.schema.split_by_column(matrix)
    dependences: list[dict[str, Any]] = []
    for name in ranked_names:
        kind = encoders_by_name[name].kind
        values = decode_values(encoders_by_name[name], columns[name])
        if values is None or values.nunique() < 2:
            continue
        is_categorical = kind in partial_dependence.CATEGORICAL_KINDS
        size = _MAX_DEPENDENCE_CATEGORIES if is_categorical else _DEPENDENCE_GRID_SIZE
        grid = partial_dependence.select_grid(values, kind, size)
        means = partial_dependence.average_predictions(
            state, matrix, name, grid.index.to_numpy(), _MAX_DEPENDENCE_ROWS
        )
        frame = pd.DataFrame(means, pd.Index(grid))[list(output_names)].rename(columns=output_names)
        dependences.append({"name": name, "kind": kind, "means": frame})
        if len(dependences) == _DEPENDENCE_COLUMN_COUNT:
            break
    return dependences


def _build_gain_table(leaderboard: pd.DataFrame, lower_is_better: bool) -> pd.DataFrame:
    """Format each layer's best bags and its blend, without the rows and columns that are blank.

    A layer has a second blend, named "deployed", if it was reduced to a few single models for
    faster prediction. That name sorts after "blend_L<number>", so its row is the one selected.
    """
    ranked = leaderboard.dropna(subset="score").sort_values("score", ascending=lower_is_better)
    tuned = leaderboard[leaderboard["source"] == "tuned"]
    records = []
    previous = pd.Series()
    for number, rows in ranked.groupby("layer"):
        blend = rows[rows["source"] == "blend"].sort_values("model").iloc[-1]
        if (rows["source"] == "blend").all() and blend["score"] == previous.get("score"):
            continue  # no bag finished, so the layer repeats the previous blend
        best_scores = rows.drop_duplicates("source").set_index("source")["score"]
        tuned_weights = tuned["weight"][tuned["layer"] == number]
        record = {
            "Layer": str(number),
            "Best portfolio bag": _format_number(best_scores.get("portfolio")),
            "Trials": "" if tuned.empty else str(len(tuned_weights)),
            "Best tuned bag": _format_number(best_scores.get("tuned")),
            "Weight of tuned bags": "" if tuned.empty else f"{tuned_weights.sum():.0%}",
            "Blend": _format_number(blend["score"]),
            "Change": _format_change(blend["score"], previous.get("score")),
            "Test": _format_number(blend.get("test_score")),
            "Test change": _format_change(blend.get("test_score"), previous.get("test_score")),
        }
        records.append(record)
        previous = blend
    table = pd.DataFrame(records)
    return table.loc[:, table.ne("").any()]


def _describe_encoding(column: encoders.ColumnEncoder) -> str:
    """Describe in a phrase how a column is converted to features."""
    match column:
        case categories.CategoricalEncoder(levels=levels):
            listed = ", ".join(level or "(blank)" for level in levels[:_MAX_LISTED_CATEGORIES])
            ellipsis = ", ..." if len(levels) > _MAX_LISTED_CATEGORIES else ""
            return f"{len(levels):,} categories: {listed}{ellipsis}"
        case encoders.NumericEncoder(value_format=value_format, unparsed_examples=examples):
            unit = value_format.unit if isinstance(value_format, NumberFormat) else "seconds"
            notes = [f"unit: {unit}"] if unit else []
            if examples:
                treatment = "a category" if column.unparsed_encoder else "treated as missing"
                notes.append(f"{treatment}: {', '.join(examples)}")
            return "; ".join(notes)
        case encoders.DatetimeEncoder():
            return f"timestamp and {len(column.parts)} calendar features"
        case encoders.VectorEncoder():
            return f"{column.size:,} numbers"
        case encoders.CompoundEncoder():
            return f"split at {column.separator!r} into {len(column.parts)} parts"
        case text_encoder.TextEncoder():
            suffix = f"; embeddings by {column.embedding.model.name}" if column.embedding else ""
            return f"TF-IDF of {len(column.terms):,} words and word pairs{suffix}"
    return "0 or 1" if column.kind == "boolean" else "not used"


_ENVIRONMENT.filters.update(format_number=_format_number, format_date=_format_date)
