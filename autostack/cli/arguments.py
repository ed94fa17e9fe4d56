"""The arguments of the commands that read a saved predictor, and the loading of that predictor."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import autostack
from autostack.cli import options
from autostack.cli.options import make_column_flag, make_flag
from autostack.errors import InputError

if TYPE_CHECKING:
    from autostack import multi_label

# A `type` alias is evaluated lazily, so `--help` does not import the module.
type AnyPredictor = multi_label.AnyPredictor

PredictorPath = Annotated[Path, typer.Argument(metavar="MODEL", help="Saved by `autostack fit`.")]
TablePath = Annotated[Path, typer.Argument(metavar="TABLE", help="CSV, Parquet, Excel, JSON, ...")]
TestTablePath = Annotated[Path | None, typer.Argument(help="A labeled table, for test scores.")]
ModelName = Annotated[str | None, make_flag("A model on the leaderboard. Default: final blend.")]
LabelName = Annotated[str | None, make_column_flag("Use only this one of the predictor's labels.")]
OutputPath = Annotated[Path | None, make_flag("Default: standard output.", "--output", "-o")]
KeptColumns = Annotated[options.Texts, make_column_flag("Copy this column to the output.")]


def load_predictor(path: Path, label: str | None, trust: options.Texts) -> AnyPredictor:
    """Load a saved predictor, and select that of `label` unless it is None."""
    return select_label(autostack.load(path, trusted=trust or ()), label)


def require_one_label(predictor: AnyPredictor) -> autostack.Predictor:
    """Return `predictor`, or raise an `InputError` if it has several labels."""
    if isinstance(predictor, autostack.MultiLabelPredictor):
        raise InputError(f"Pass --label with one of the predictor's labels: {predictor.labels}.")
    return predictor


def select_label(predictor: AnyPredictor, label: str | None) -> AnyPredictor:
    """Return the predictor of `label`, or all of `predictor` if `label` is None."""
    if label is None:
        return predictor
    if isinstance(predictor, autostack.Predictor):
        return autostack.MultiLabelPredictor([predictor])[label]  # rejects any other label
    return predictor[label]
