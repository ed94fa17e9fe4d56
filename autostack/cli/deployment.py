"""The commands that take a saved predictor to production.

`autostack.cli.commands` explains how commands are declared.
"""

from pathlib import Path
from typing import Annotated

from autostack.cli import options, outputs
from autostack.cli.arguments import (
    LabelName,
    OutputPath,
    PredictorPath,
    TablePath,
    load_predictor,
    require_one_label,
)
from autostack.cli.options import make_flag


def distill_predictor(
    *,
    predictor_path: PredictorPath,
    table: TablePath,
    output: Annotated[Path | None, make_flag("Default: small.autostack.", "--output", "-o")] = None,
    time_limit: Annotated[float, make_flag("In seconds.")] = 60,
    seed: Annotated[int, make_flag("The seed of all random choices.")] = 0,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
    make_file: options.FileFactory,
) -> None:
    """Train a small, fast predictor that imitates a saved one. TABLE is its training table."""
    output = outputs.resolve_output(output, Path("small.autostack"))
    outputs.check_outputs(inputs=[predictor_path, table], non_tables=[output])
    predictor = require_one_label(load_predictor(predictor_path, label, trust))
    student = predictor.distill(make_file(table), time_limit=time_limit, seed=seed)
    outputs.write_outputs({output: student.save})
    print(f"Saved {output}: {student.summary()}.")


def export_predictor(
    *,
    predictor_path: PredictorPath,
    output: Annotated[Path | None, make_flag("Default: model.onnx.", "--output", "-o")] = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
) -> None:
    """Export a saved predictor as an ONNX graph. It needs the `onnx` extra."""
    output = outputs.resolve_output(output, Path("model.onnx"))
    outputs.check_outputs(inputs=[predictor_path], non_tables=[output])
    require_one_label(load_predictor(predictor_path, label, trust)).export_onnx(output)
    print(f"Saved {output}.")


def serve_predictor(
    *,
    predictor_path: PredictorPath,
    host: Annotated[str, make_flag("The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, make_flag("The TCP port. 0 selects an unused one.")] = 8000,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
) -> None:
    """Serve predictions over HTTP. It needs the `serve` extra."""
    from autostack.serving import run_server

    run_server(load_predictor(predictor_path, label, trust), host, port)


def write_drift(
    *,
    predictor_path: PredictorPath,
    table: TablePath,
    output: OutputPath = None,
    label: LabelName = None,
    trust: options.TrustedTypes = None,
    make_file: options.FileFactory,
) -> None:
    """Compare each column of a table with its distribution in the training table."""
    from autostack.data.io.writers import write_table

    outputs.check_outputs(inputs=[predictor_path, table], tables=[output])
    predictor = require_one_label(load_predictor(predictor_path, label, trust))
    write_table(predictor.detect_drift(make_file(table)).reset_index(), output)
