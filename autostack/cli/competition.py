"""The `compete` command. `autostack.cli.commands` explains how commands are declared.

A competition is a Kaggle-style task: a training table, a test table to predict, and a sample
submission that shows the required rows and columns.
"""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

import autostack
from autostack.cli import options, outputs
from autostack.cli.options import make_column_flag, make_flag
from autostack.errors import InputError


def create_submission(
    *,
    directory: Annotated[Path, typer.Argument(help="Has train, test and sample submission files.")],
    metric: Annotated[str, make_flag("The competition's evaluation metric.")],
    output: Annotated[Path | None, make_flag("Default: submission.csv.", "--output", "-o")] = None,
    label: Annotated[str | None, make_column_flag("The target. Default: inferred.")] = None,
    train: Annotated[Path | None, make_flag("Training file. Default: found by name.")] = None,
    test: Annotated[Path | None, make_flag("Test file. Default: found by name.")] = None,
    sample: Annotated[Path | None, make_flag("Sample submission. Default: found by name.")] = None,
    oof: Annotated[Path | None, make_flag("File for each model's out-of-fold predictions.")] = None,
    test_predictions: Annotated[Path | None, make_flag("As --oof, for the test rows.")] = None,
    write_folds: Annotated[Path | None, make_flag("File for each training row's fold.")] = None,
    external: Annotated[
        options.Texts,
        make_flag(
            "Another model's predictions. NAME=none drops one of --warm-start.",
            metavar="NAME=OOF,TEST",
        ),
    ] = None,
    save_model: Annotated[Path | None, make_flag("File for the predictor, saved in full.")] = None,
    side_table: Annotated[
        options.Texts, make_flag("Join only this file. Repeatable.", metavar="FILE[:KEY,...]")
    ] = None,
    no_side_tables: Annotated[bool, make_flag("Join no other file.", "--no-side-tables")] = False,
    future_rows: Annotated[
        bool, make_flag("Aggregate side rows dated after a row too.", "--future-rows")
    ] = False,
    joined_train: Annotated[Path | None, make_flag("File for the joined training table.")] = None,
    joined_test: Annotated[Path | None, make_flag("File for the joined test table.")] = None,
    training: options.TrainingOptions,
    make_file: options.FileFactory,
) -> None:
    """Fit on a competition's files, and write a submission.

    Other tables that share a key with the training table are joined to it. A KEY of --side-table
    is a column of both tables, or TRAINING_COLUMN=SIDE_COLUMN.
    """
    from autostack.cli.batch_prediction import prepend_columns
    from autostack.competition.file_discovery import find_files
    from autostack.competition.side_files import parse_side_table_flags
    from autostack.competition.side_tables import JoinedTables
    from autostack.data.io.writers import write_table

    if side_table and no_side_tables:
        raise InputError("--side-table and --no-side-tables contradict each other. Pass only one.")
    output = outputs.resolve_output(output, Path("submission.csv"))
    files = find_files(directory, train=train, test=test, sample=sample)
    external_paths = options.parse_external_flags(external)
    external_inputs = chain(*filter(None, external_paths.values()))
    inputs = [*files.values(), *training.input_paths, *external_inputs]
    table_paths = [output, oof, test_predictions, write_folds, joined_train, joined_test]
    outputs.check_outputs(inputs=inputs, tables=table_paths, non_tables=[save_model])

    def write_joined(joined: JoinedTables) -> None:
        """Write the tables before training, since an interrupted fit's predictor needs them too."""
        outputs.check_outputs(inputs=joined.paths, tables=table_paths, non_tables=[save_model])
        for path, table in ((joined_train, joined.train), (joined_test, joined.test)):
            if path:
                write_table(table, path, verbatim=True)

    sources = {table_name: make_file(path) for table_name, path in files.items()}
    keywords: dict[str, Any] = sources | training.get_keywords(make_file)
    keywords["side_tables"] = parse_side_table_flags(side_table or []) or not no_side_tables
    keywords |= {"future_rows": future_rows, "on_join": write_joined}
    keywords["external_predictions"] = external_paths
    predictor_path = output.with_suffix(".autostack")  # written only after Ctrl-C or a failure
    with (
        outputs.save_on_interrupt(predictor_path, full=save_model is not None),
        outputs.save_on_error(predictor_path),
        options.connect_cluster(training.scheduler),
    ):
        submission = autostack.compete(directory, metric, label=label, **keywords)

    def write_submission(path: Path) -> None:
        write_table(submission.table, path, verbatim=True)

    def write_predictions(path: Path, *, on_test: bool) -> None:
        ids = submission.get_ids(on_test=on_test)
        write_table(prepend_columns(ids, submission.predictions_by_model(on_test=on_test)), path)

    def write_fold_numbers(path: Path) -> None:
        ids = submission.get_ids(on_test=False)
        write_table(prepend_columns(ids, submission.get_folds()), path)

    def write_model(path: Path) -> None:
        autostack.MultiLabelPredictor(submission.predictors.values()).save(path, full=True)

    def save_predictors() -> None:
        predictors = submission.predictors.values()
        outputs.save_predictors(predictors, predictor_path, "An output failed.")

    writers: dict[Path | None, outputs.Writer] = {
        output: write_submission,
        save_model: write_model,
        oof: partial(write_predictions, on_test=False),
        test_predictions: partial(write_predictions, on_test=True),
        write_folds: write_fold_numbers,
    }
    outputs.write_outputs(writers, on_failure=save_predictors)
    print(f"Saved {output}: {len(submission.table):,} rows.")
