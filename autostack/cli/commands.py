"""The subcommands of `autostack`. Each validates its outputs, calls the library and writes results.

Typer prints a command's docstring as its help, and the help text of each parameter documents it.
Two parameters are not flags themselves: `register_command` replaces each with a group of shared
flags, and passes their parsed values. They are `training` (the options of the fit) and `make_file`
(which maps a path to a `File` with the parsing options, such as the delimiter).

A bag is the set of cross-validation fold models of one model config, and a blend is the weighted
average of one stack layer's bags. OOF means out-of-fold. A recipe is a fit's configuration.
"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import autostack
from autostack.cli import deployment, options, outputs
from autostack.cli.arguments import (
    AnyPredictor,
    KeptColumns,
    LabelName,
    ModelName,
    OutputPath,
    PredictorPath,
    TablePath,
    TestTablePath,
    load_predictor,
    require_one_label,
    select_label,
)
from autostack.cli.competition import create_submission
from autostack.cli.options import make_column_flag, make_flag, register_command
from autostack.errors import logger

if TYPE_CHECKING:
    import pandas as pd

    from autostack.data import Schema

app = typer.Typer(
    help="AutoML for tables: fit a stacked ensemble, then predict and evaluate with it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"autostack {autostack.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_flags(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Declare the flags that precede the command. Their callbacks do the work."""


@register_command(app, "fit")
def fit_predictor(
    *,
    table: TablePath,
    label: Annotated[list[str], make_column_flag("The column to predict. Repeat it for several.")],
    metric: Annotated[options.Texts, make_flag("To optimize. Default: log_loss or rmse.")] = None,
    output: Annotated[Path | None, make_flag("Default: model.autostack.", "--output", "-o")] = None,
    full: Annotated[bool, make_flag("Save OOF predictions and all bags too.", "--full")] = False,
    oof: Annotated[Path | None, make_flag("File for out-of-fold (OOF) predictions.")] = None,
    unlabelled: Annotated[Path | None, make_flag("File for predictions of unlabeled rows.")] = None,
    validation: Annotated[Path | None, make_flag("Table that selects and scores models.")] = None,
    quantile: Annotated[list[float] | None, make_flag("A level to predict, such as 0.9.")] = None,
    training: options.TrainingOptions,
    make_file: options.FileFactory,
) -> None:
    """Fit a stacked ensemble on a table, and save the predictor.

    With several labels, --metric, --problem-type and --positive-class also accept LABEL=VALUE.
    """
    import pandas as pd

    from autostack.cli.batch_prediction import prepend_columns
    from autostack.data import LabeledSource
    from autostack.data.io.writers import write_table

    output = outputs.resolve_output(output, Path("model.autostack"))
    inputs = [table, validation, *training.input_paths]
    outputs.check_outputs(inputs=inputs, tables=[oof, unlabelled], non_tables=[output])
    source = LabeledSource(make_file(table), predicts_unlabeled=unlabelled is not None)
    keywords = training.get_keywords(make_file, label)
    keywords["metric"] = options.parse_label_values(metric, label)
    keywords |= {"validation": validation and make_file(validation), "quantiles": quantile}
    is_list = len(label) > 1 or isinstance(keywords["recipe"], dict)
    with outputs.save_on_interrupt(output, full=full), options.connect_cluster(training.scheduler):
        predictor: AnyPredictor = autostack.fit(source, label if is_list else label[0], **keywords)
    frame = source.frame.reset_index(drop=True)  # the table as `fit` read it, with all rows

    def write_with_ids(predictions: pd.DataFrame | pd.Series, path: Path) -> None:
        """Write predictions, indexed like `frame`, after a 1-based row number and ID columns."""
        row_numbers = pd.Series(predictions.index + 1, predictions.index, name="row")
        ids = frame.loc[predictions.index, _get_schema(predictor).find_id_columns(frame)]
        ids = ids.rename(columns={"row": "row_given"})
        copied = pd.concat([row_numbers, ids], axis=1)
        write_table(prepend_columns(copied, predictions), path)

    def write_oof(path: Path) -> None:
        """Write one out-of-fold prediction per row of `frame`, with NaN for unlabeled rows."""
        write_with_ids(predictor.oof_predictions().reset_index(drop=True), path)

    def write_unlabeled(path: Path) -> None:
        """Write predictions for the rows of `frame` that have a missing label."""
        write_with_ids(predictor.predict(predictor.unlabelled(frame)), path)

    save_predictor = partial(predictor.save, full=full)
    outputs.write_outputs({output: save_predictor, oof: write_oof, unlabelled: write_unlabeled})
    print(f"Saved {output}: {predictor.summary()}.")


@register_command(app, "predict")
def predict_table(
    *,
    predictor_path: PredictorPath,
    table: TablePath,
    proba: Annotated[bool, make_flag("Write class probabilities.", "--proba")] = False,
    output: OutputPath = None,
    model: ModelName = None,
    keep: KeptColumns = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
    make_file: options.FileFactory,
) -> None:
    """Write the ID columns and prediction of each row. The table need not fit in memory."""
    from autostack.cli.batch_prediction import predict_chunks
    from autostack.data.io.writers import write_chunks

    outputs.check_outputs(inputs=[predictor_path, table], tables=[output])
    predictor = load_predictor(predictor_path, label, trust)
    predict = partial(predictor.predict_proba if proba else predictor.predict, model=model)
    if not (proba or model):
        predict = partial(_predict_with_quantiles, predictor)
    schema = _get_schema(predictor)
    write_chunks(predict_chunks(make_file(table), schema, predict, keep or []), output)
    _print_saved(output)


@register_command(app, "explain")
def explain_table(
    *,
    predictor_path: PredictorPath,
    table: TablePath,
    of_class: Annotated[str | None, make_flag("Default: the positive or likeliest class.")] = None,
    background: Annotated[Path | None, make_flag("Reference rows. Default: synthetic.")] = None,
    output: OutputPath = None,
    keep: KeptColumns = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
    make_file: options.FileFactory,
) -> None:
    """Write the ID columns of each row, and the Shapley values that sum to its prediction."""
    from autostack.cli.batch_prediction import predict_chunks
    from autostack.data import read_table
    from autostack.data.io.writers import write_chunks

    outputs.check_outputs(inputs=[predictor_path, table, background], tables=[output])
    predictor = load_predictor(predictor_path, label, trust)
    reference = read_table(make_file(background), logger.warning) if background else None
    schema = _get_schema(predictor)
    # An ID's Shapley value is 0, and the output has the ID itself under that name.
    id_columns = [name for name, kind in schema.kinds.items() if kind == "id"]

    def explain_chunk(chunk: pd.DataFrame) -> pd.DataFrame:
        values = predictor.explain(chunk, of_class=of_class, background=reference)
        return values.loc[:, ~values.columns.get_level_values(-1).isin(id_columns)]

    write_chunks(predict_chunks(make_file(table), schema, explain_chunk, keep or []), output)
    _print_saved(output)


@register_command(app, "importance")
def write_importance(
    *,
    predictor_path: PredictorPath,
    table: TablePath,
    shuffles: Annotated[int, make_flag("Permutations of each column. Default: 5.")] = 5,
    rows: Annotated[int, make_flag("Maximum number of rows to sample. Default: 5000.")] = 5_000,
    metric: Annotated[str | None, make_flag("Default: the metric of the fit.")] = None,
    seed: Annotated[int, make_flag("Random seed. Default: 0.")] = 0,
    output: OutputPath = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
    make_file: options.FileFactory,
) -> None:
    """Write each column's permutation importance on a labeled table, highest first."""
    from autostack.data.io.writers import write_table

    outputs.check_outputs(inputs=[predictor_path, table], tables=[output])
    importance = load_predictor(predictor_path, label, trust).feature_importance(
        make_file(table), shuffles=shuffles, rows=rows, metric=metric, seed=seed
    )
    index_names = ["label", "column"][-importance.index.nlevels :]
    write_table(importance.rename_axis(index_names).reset_index(), output)
    _print_saved(output)


@register_command(app, "evaluate")
def evaluate_predictor(
    *,
    predictor_path: PredictorPath,
    table: TablePath,
    model: ModelName = None,
    metric: Annotated[str | None, make_flag("Metric to print first, such as pinball:0.9.")] = None,
    by: Annotated[str | None, make_column_flag("Write a CSV of scores by its values.")] = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
    make_file: options.FileFactory,
) -> None:
    """Score a saved predictor on a labeled table."""
    predictor = load_predictor(predictor_path, label, trust)
    if by is not None:
        from autostack.data.io.writers import write_table

        segments = require_one_label(predictor).evaluate(
            make_file(table), model=model, metric=metric, by=by
        )
        write_table(segments.reset_index(allow_duplicates=True), None)
        return
    scores = predictor.evaluate(make_file(table), model=model, metric=metric)
    if isinstance(predictor, autostack.MultiLabelPredictor):
        by_label: dict[str, Any] = scores
        scores = {f"{key}/{name}": by_label[key][name] for key in scores for name in by_label[key]}
    width = max(18, *map(len, scores))
    for name, score in scores.items():
        print(f"{name:<{width}} {score:.6g}")


@register_command(app, "threshold")
def tune_threshold(
    *,
    predictor_path: PredictorPath,
    make_file: options.FileFactory,
    table: Annotated[Path | None, typer.Argument(help="Default: out-of-fold predictions.")] = None,
    output: Annotated[Path, make_flag("File for the tuned predictor.", "--output", "-o")],
    min_precision: Annotated[float | None, make_flag("Maximize recall given this.")] = None,
    min_recall: Annotated[float | None, make_flag("Maximize precision given this.")] = None,
    cost_ratio: Annotated[
        float | None, make_flag("False negative's cost / false positive's.")
    ] = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
) -> None:
    """Tune a binary label's decision threshold, and save a copy of the predictor with it."""
    outputs.check_outputs(inputs=[predictor_path, table], non_tables=[output])
    predictor = load_predictor(predictor_path, None, trust)
    costs = None if cost_ratio is None else {"false_positive": 1.0, "false_negative": cost_ratio}
    threshold = require_one_label(select_label(predictor, label)).tune_threshold(
        make_file(table) if table else None,
        min_precision=min_precision,
        min_recall=min_recall,
        costs=costs,
    )
    predictor.save(output, full=True)  # keeps all that the loaded file has
    print(f"Saved {output} with a threshold of {threshold:.6g}.")


@register_command(app, "leaderboard")
def print_leaderboard(
    predictor_path: PredictorPath,
    make_file: options.FileFactory,
    table: TestTablePath = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
) -> None:
    """List the trained models and the blends, best score first."""
    predictor = load_predictor(predictor_path, label, trust)
    leaderboard = predictor.leaderboard(make_file(table) if table else None)
    # The notes are appended afterwards because `to_string` would right-align them.
    rounded = leaderboard.drop(columns="note").round({"weight": 3, "fit_seconds": 1})
    rounded.loc[leaderboard["source"] == "blend", ["weight", "fit_seconds"]] = None
    lines = rounded.to_string(index=False, na_rep="", float_format="{:.6g}".format).splitlines()
    for line, note in zip(lines, ["note", *leaderboard["note"]], strict=True):
        print(f"{line}  {note}".rstrip())


@register_command(app, "report")
def write_report(
    *,
    predictor_path: PredictorPath,
    make_file: options.FileFactory,
    table: TestTablePath = None,
    output: Annotated[Path | None, make_flag("Default: report.html.", "--output", "-o")] = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
) -> None:
    """Write an HTML report on a saved predictor. A labeled table adds feature importance too."""
    output = outputs.resolve_output(output, Path("report.html"))
    outputs.check_outputs(inputs=[predictor_path, table], non_tables=[output])
    predictor = load_predictor(predictor_path, label, trust)
    predictor.report(output, make_file(table) if table else None)
    print(f"Saved {output}.")


register_command(app, "compete")(create_submission)
register_command(app, "distill")(deployment.distill_predictor)
register_command(app, "export")(deployment.export_predictor)
register_command(app, "serve")(deployment.serve_predictor)
register_command(app, "drift")(deployment.write_drift)


def _print_saved(output: Path | None) -> None:
    """Confirm `--output` on standard error, since standard output may be the table itself."""
    if output:
        print(f"Saved {output}.", file=sys.stderr)


def _predict_with_quantiles(predictor: AnyPredictor, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions, and a column such as `price/0.9` for each quantile of the fit."""
    import pandas as pd

    columns = [predictor.predict(rows)]
    for single in (
        [predictor] if isinstance(predictor, autostack.Predictor) else predictor.predictors.values()
    ):
        if single.quantiles:
            columns.append(single.predict_quantiles(rows).add_prefix(f"{single.label}/"))
    return pd.concat(columns, axis=1)


def _get_schema(predictor: AnyPredictor) -> Schema:
    """Return the schema that identifies the ID columns: with several labels, that of the first."""
    if isinstance(predictor, autostack.MultiLabelPredictor):
        predictor = predictor[predictor.labels[0]]
    return predictor.schema
