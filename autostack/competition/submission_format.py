"""Converting predictions to the format of the template (the competition's sample submission).

A target (a training column to predict) fills either one template column, with values, classes or
the probability of one class, or one probability column per class. `normalize_class` maps all
spellings of a class, such as `1` and `1.0` or `Yes` and `yes`, to one value.
"""

from typing import Any

import numpy as np
import pandas as pd

from autostack.competition.specification import CompetitionSpec, list_unique_texts
from autostack.data import LabelCodec, normalize_class, strings
from autostack.data.label import convert_text_column, is_true_token
from autostack.data.value_parsing import detect_kinds
from autostack.errors import InputError
from autostack.metrics import Metric
from autostack.predictor import Predictor
from autostack.training.progress import Progress
from autostack.training.warm_start import get_search_state


def check_columns(spec: CompetitionSpec, label: LabelCodec, metric: Metric) -> None:
    """Check, before training, that a target's predictions can fill its template columns.

    Args:
        spec: The competition's tables and the template columns of each target.
        label: The target's problem type and classes.
        metric: The competition's metric.

    Raises:
        InputError: The template has a column per class and the problem is regression, or it has
            one column and `metric` needs the probabilities of more than two classes.
    """
    columns = list(spec.targets[label.name])
    if len(columns) > 1 and label.problem.type == "regression":
        cause = f"{label.name!r} is a regression target with metric {metric.name}"
        raise InputError(f"The submission has a column per class, but {cause}.")
    # `decision_type` is None for a metric that scores probabilities and not predicted classes.
    if len(columns) == 1 and label.problem.type == "multiclass" and metric.decision_type is None:
        cause = f"metric {metric.name} needs a column per class"
        raise InputError(f"{cause}, but the submission has only {columns}.")


def find_constant_targets(spec: CompetitionSpec) -> dict[str, Any]:
    """Return the value of each target that is constant in training, if there are several."""
    constants = {}
    for target in spec.targets if len(spec.targets) > 1 else ():
        labels = convert_text_column(spec.train[target]).dropna()
        if len(texts := set(list_unique_texts(labels))) == 1:
            constants[target] = texts.pop() if labels.dtype.kind == "O" else labels.iloc[0]
    return constants


def fill_template(
    spec: CompetitionSpec,
    predictors: dict[str, Predictor],
    predictions: dict[str, dict[str, pd.Series]],
    constants: dict[str, Any],
) -> pd.DataFrame:
    """Write the predictions and the constant targets into a copy of the template.

    Args:
        spec: The competition's tables, and the template columns of each target.
        predictors: The predictor of each fitted target.
        predictions: The result of `predict_columns` for each of those targets.
        constants: The result of `find_constant_targets`, which has the other targets.

    Returns:
        The submission table.
    """
    output = spec.template.astype(object)
    row_targets = spec.row_match.row_targets  # each row's target in the long format, else None
    for target, columns in spec.targets.items():
        row_mask = np.ones(len(output), bool) if row_targets is None else row_targets == target
        if target in constants:
            (name,) = columns
            output.loc[row_mask, name] = _format_constant(constants[target], spec.template[name])
        else:
            test_indices = spec.row_match.test_indices[row_mask]
            for name, column in predictions[target].items():
                output.loc[row_mask, name] = column.to_numpy(object)[test_indices]
    output = _normalize_one_hot_targets(output.infer_objects(), spec, predictors)
    return output.set_axis(spec.header, axis=1)


def predict_columns(
    predictor: Predictor, spec: CompetitionSpec, progress: Progress
) -> dict[str, pd.Series]:
    """Predict the test table, in the format of one target's template columns.

    Args:
        predictor: The predictor fitted on the target.
        spec: The competition's tables. `spec.targets[target]` maps each of the target's template
            columns to the class whose probability it holds, or to None if it is the only column.
        progress: Logs which class a single probability column refers to.

    Returns:
        Maps each of the target's template columns to its values, one per test row.
    """
    target = predictor.label
    columns = spec.targets[target]
    if len(columns) > 1:
        probabilities = predictor.predict_proba(spec.test)
        by_class = {normalize_class(name): probabilities[name] for name in probabilities}
        zeros = pd.Series(0.0, probabilities.index)  # for a class that no training row has
        return {column: by_class.get(normalize_class(columns[column]), zeros) for column in columns}
    (column,) = columns
    if predictor.problem_type == "regression":
        return {column: predictor.predict(spec.test)}
    if predictor.chooses_classes:  # the metric scores predicted classes, as accuracy does
        predicted = predictor.predict(spec.test)
        return {column: _format_classes(predicted, spec.template[column], spec.train[target])}
    probabilities = predictor.predict_proba(spec.test)
    has_named_class = get_search_state(predictor).has_named_class  # by `positive_class`
    inferred = None if has_named_class else _infer_class(column, target, list(probabilities))
    selected: Any = predictor.positive_class if inferred is None else inferred
    if inferred is None and not has_named_class:
        progress.log_warning(f"Assuming {column} is for class {selected!r}; see --positive-class.")
    else:
        progress.log_info(f"{column} is the probability of {selected!r}.")
    return {column: probabilities[selected]}


def _infer_class(column: str, target: str, classes: list[Any]) -> Any:
    """Infer the class whose probability a single template column holds, or return None.

    It is a class that ends the column name (`is_dog`), or else the default of scoring code: the
    larger number, or the true token, such as "yes". If the column has the name of `target`, the
    default comes first, because the suffix of a target such as `label_0` is not a class.
    """
    last_word = column.lower().split("_")[-1]
    named = [value for value in classes if str(value).lower() == last_word]
    is_text = any(isinstance(value, str) for value in classes)
    defaults = list(filter(is_true_token, classes)) if is_text else [max(classes)]
    return next(iter(defaults + named if column == target else named + defaults), None)


def _normalize_one_hot_targets(
    output: pd.DataFrame, spec: CompetitionSpec, predictors: dict[str, Predictor]
) -> pd.DataFrame:
    """Rescale probabilities to sum to 1 per row, if the targets are a one-hot encoded label.

    The targets are one-hot encoded if all of these hold:

    - There are several targets, and all are binary.
    - Each has a probability column: its predictor's metric does not score predicted classes
      (`chooses_classes`), and the template is not in the long format (`row_targets`).
    - Their labels sum to 1 in every training row.
    """
    targets = list(predictors)
    are_binary = all(predictor.problem_type == "binary" for predictor in predictors.values())
    are_classes = any(predictor.chooses_classes for predictor in predictors.values())
    if are_binary and not are_classes and len(targets) > 1 and spec.row_match.row_targets is None:
        labels = spec.train[targets].apply(pd.to_numeric, errors="coerce")
        if (labels.sum(axis=1) == 1).all():
            output[targets] = output[targets].div(output[targets].sum(axis=1), axis=0)
    return output


def _format_constant(value: Any, examples: pd.Series) -> Any:
    """Convert a Boolean constant to a number or a token, like the template's `examples`."""
    if not _find_boolean_tokens([str(value)]):
        return value
    if "number" in detect_kinds(examples):  # which may be probabilities
        return int(is_true_token(str(value)))
    labels = pd.Series([value])
    return _format_classes(labels, examples, labels).iloc[0]


def _format_classes(predicted: pd.Series, examples: pd.Series, labels: pd.Series) -> pd.Series:
    """Spell predicted classes as the template's `examples` do, else as training `labels` do.

    The template's spelling is used in two cases, and one template value is enough to show it:

    - Template and labels are Boolean: with the example `FALSE`, no/yes becomes FALSE/TRUE.
    - The template has only integers: with the example `1`, 2.0 becomes 2.
    """
    template_texts = list_unique_texts(examples)
    label_texts = list_unique_texts(labels)
    # If the labels spell a class in several ways (`Yes`, `yes`), use the predictor's spelling.
    predicted_texts = [value.strip() for value in predicted.unique() if isinstance(value, str)]
    spellings = {normalize_class(text): text for text in label_texts + predicted_texts}
    label_tokens, template_tokens = map(_find_boolean_tokens, (label_texts, template_texts))
    if label_tokens and template_tokens:
        example = template_texts[0]
        set_case = str.upper if example.isupper() else str.title if example.istitle() else str.lower
        tokens = dict(zip(label_tokens, map(set_case, template_tokens), strict=True))
        spellings = {normalize_class(text): tokens[_normalize_token(text)] for text in label_texts}
    elif all(text.lstrip("-").isdecimal() for text in template_texts):
        spellings = {value: text.removesuffix(".0") for value, text in spellings.items()}
    mapping = {value: spellings.get(normalize_class(value), value) for value in predicted.unique()}
    return predicted.map(mapping)


def _find_boolean_tokens(texts: list[str]) -> tuple[str, str] | None:
    """Return the (false, true) token pair, such as ("no", "yes"), that covers `texts`, or None."""
    tokens = set(map(_normalize_token, texts))
    return next((pair for pair in strings.BOOLEAN_TOKENS if tokens and tokens <= set(pair)), None)


def _normalize_token(text: str) -> str:
    """Convert text to its canonical lowercase form: `TRUE` to `true`, and `1.0` to `1`."""
    return str(strings.parse_value(text)).lower()
