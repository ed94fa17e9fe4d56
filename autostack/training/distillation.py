"""Knowledge distillation: replacing a stack, the *teacher*, with one small model, the *student*.

The teacher has seen every training label, so no training row can score the student. Its state keeps
the teacher's out-of-fold (OOF) summaries, labeled as such, and reports how closely it imitates the
teacher on synthetic rows that it did not train on.
"""

import json
import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, sample_rows, threads
from autostack.core.validation import check_seed, check_time_limit
from autostack.errors import InputError, logger
from autostack.features.imputation import compute_fill_values
from autostack.inspection.evaluator import Evaluator, LabeledRows
from autostack.learners.base import FoldData
from autostack.models.leaderboard import LeaderboardRow, is_distilled
from autostack.models.reserved_columns import MAX_EXPOSURE
from autostack.models.stack import Bag, Blend, FoldModel, Layer, Stack
from autostack.models.state import PredictorState
from autostack.training.augmentation import RowSynthesizer, SyntheticRows, shift_to_future
from autostack.training.execution.deadline import Deadline, get_default_time_limit
from autostack.training.execution.memory import get_resident_bytes, get_usable_bytes
from autostack.training.execution.worker import import_modules
from autostack.training.student import (
    MAX_GENERATED_FEATURES,
    MLP_PARAMS,
    TREE_PARAMS,
    create_imitation_target,
    fit_student,
)

_BAG_NAME = "student"
_MAX_ROWS_PER_BASE_ROW = 400
_MAX_ROWS = 500_000
_MIN_BYTES, _MAX_BYTES = 50e6, 1e9  # of the student's training set
_MAX_HOLDOUT_ROWS = 5_000
_MIN_SECONDS = 1.0  # in less time, a student learns almost nothing
_LABELING_TIME_FRACTION = 0.45
_TRAINING_TIME_FRACTION = 0.93  # of the time after labeling
_MAX_LOSS_INCREASE = 0.2  # a higher estimate logs a warning


class _Holdout(NamedTuple):
    """Synthetic rows on which the student did not train.

    Attributes:
        matrix: Their features, with the base rows' exposure.
        predictions: The teacher's predictions for that exposure. Shape (rows, outputs).
        weights: The base rows' sample weights. Shape (rows,).
    """

    matrix: FeatureMatrix
    predictions: Array
    weights: Array


def distill_state(
    evaluator: Evaluator,
    labeled: LabeledRows,
    *,
    time_limit: float | str | None,
    seed: int,
    thread_count: int | None = None,
    free_bytes: float | None = None,
) -> PredictorState:
    """Train a student on the teacher's predictions for synthetic rows.

    Args:
        evaluator: Holds the teacher.
        labeled: The teacher's training table.
        time_limit: Seconds, or "auto" as in `fit`. None does a fixed amount of work, reproducibly.
        seed: The seed of all random choices.
        thread_count: The number of threads that label rows. The default is the core count.
        free_bytes: The memory for the synthetic rows. The default is the available memory.

    Returns:
        The teacher's state with the student as its final model.

    Raises:
        InputError: An argument is invalid, or the teacher is a student or uses external models.
    """
    start_time = time.monotonic()
    state = evaluator.state
    seconds, seed = check_time_limit(time_limit), check_seed(seed)
    seconds = get_default_time_limit(*labeled.frame.shape) if seconds == "auto" else seconds
    deadline = Deadline(start_time + max(seconds or math.inf, _MIN_SECONDS))
    if is_distilled(state.leaderboard):
        raise InputError("This predictor is already distilled. Distill the original one instead.")
    check_external_columns(state.stack.external_columns)
    _check_exposure(state.stack, labeled)
    warnings = []
    if not labeled.is_training:
        warnings.append(
            "distill did not get the training table. The student imitates the teacher only on "
            f"rows like the {len(labeled.matrix):,} that it got."
        )
    # The known-row layer recognizes exact values, so the student cannot imitate it.
    teacher = replace(state.stack, known_rows=None)
    free_bytes = get_usable_bytes() - get_resident_bytes() if free_bytes is None else free_bytes
    max_rows = _get_max_rows(labeled.matrix, teacher.problem.output_count, free_bytes)
    import_modules(["lightgbm"])  # otherwise the last stage would import it, near the deadline
    with threads.limit_blas_threads():
        labeled = _sample_base_rows(state, labeled, max_rows // 2, seed)
        rows = _synthesize_rows(
            replace(state, stack=teacher),
            labeled,
            max_rows=min(max_rows, _MAX_ROWS_PER_BASE_ROW * len(labeled.matrix)),
            deadline=deadline.after_fraction(_LABELING_TIME_FRACTION),
            thread_count=thread_count or threads.get_core_count(),
            seed=seed,
        )
        holdout_count = min(_MAX_HOLDOUT_ROWS, math.ceil(len(rows.matrix) / 10))
        model = _train_student(
            teacher,
            labeled,
            rows,
            holdout_count=holdout_count,
            deadline=deadline.after_fraction(_TRAINING_TIME_FRACTION),
            seed=seed,
        )
        student = replace(state, stack=_append_student(teacher, model))
        holdout = _select_holdout(teacher, labeled, rows, holdout_count)
        predictions = student.predict(holdout.matrix)
    fidelity, loss_increase = _measure_fidelity(state, holdout, predictions)
    if loss_increase > _MAX_LOSS_INCREASE:
        warnings.append(
            f"The student's loss may be {loss_increase:.0%} higher than its teacher's. Evaluate it "
            "on a test table; a higher time_limit may help."
        )
    for warning in warnings:
        logger.warning(warning)
    if known_rows := state.stack.known_rows:
        known_rows = replace(known_rows, layer=known_rows.layer.limit_fold_models(1))
    if oof := state.oof:  # like the score, these stand in for the student's
        final_oof = {student.stack.model_names[-1]: oof.predictions[teacher.model_names[-1]]}
        oof = replace(oof, predictions=oof.predictions | final_oof)
    return replace(
        student,
        oof=oof,
        stack=replace(student.stack, known_rows=known_rows),
        recipe_json=json.dumps(json.loads(state.recipe_json) | {"deploy": True}),
        leaderboard=_extend_leaderboard(student, fidelity, time.monotonic() - start_time),
        warnings=(*state.warnings, *warnings),
        conformal=state.conformal.transfer_to_student(
            holdout.matrix, holdout.predictions, predictions, holdout.weights
        ),
    )


def check_external_columns(names: tuple[str, ...]) -> None:
    """Raise `InputError` if a stack has these columns of external models' predictions."""
    if names:
        raise InputError(
            f"Distillation does not support external models, whose predictions {list(names)} are "
            "unknown for synthetic rows. Fit without them."
        )


def _check_exposure(teacher: Stack, labeled: LabeledRows) -> None:
    """Raise `InputError` if a row has an exposure that `fit` would reject."""
    reserved = teacher.reserved_columns
    if reserved is None or (exposure := reserved.get_exposure(labeled.matrix)) is None:
        return
    if not (is_valid := (exposure > 0) & (exposure < MAX_EXPOSURE)).all():
        raise InputError(
            f"Every row of train needs an exposure above 0 in column {reserved.exposure_name!r} "
            f"(or of 0, if its label is 0), but {np.count_nonzero(~is_valid):,} lack one."
        )


def _get_max_rows(matrix: FeatureMatrix, output_count: int, free_bytes: float) -> int:
    """Return the number of synthetic rows like those of `matrix` that fit in memory."""
    column_count = len(matrix.is_category) + MAX_GENERATED_FEATURES
    learner_floats = MLP_PARAMS.estimate_memory(column_count, output_count).floats_per_row
    tfidf_floats = 0 if matrix.tfidf is None else 2 * matrix.tfidf.nnz / len(matrix)
    row_floats = learner_floats + 3 * (column_count + output_count + tfidf_floats)  # 3 copies
    return min(_MAX_ROWS, int(np.clip(free_bytes, _MIN_BYTES, _MAX_BYTES) / (4 * row_floats)))


def _sample_base_rows(
    state: PredictorState, labeled: LabeledRows, max_rows: int, seed: int
) -> LabeledRows:
    """Sample at most `max_rows` rows, and move half of a time series to the forecast period."""
    rows = sample_rows(np.arange(len(labeled.matrix)), max_rows, seed)
    frame, matrix = labeled.frame.iloc[rows], labeled.matrix[rows]
    if timestamp := json.loads(state.recipe_json).get("keywords", {}).get("timestamp"):
        matrix = shift_to_future(state.schema, frame, matrix, timestamp, seed)
    return LabeledRows(frame, matrix, labeled.target[rows], labeled.is_training)


def _synthesize_rows(
    state: PredictorState,
    labeled: LabeledRows,
    *,
    max_rows: int,
    deadline: Deadline,
    thread_count: int,
    seed: int,
) -> SyntheticRows:
    """Label synthetic rows. With an exposure, the labels are rates."""
    matrix = state.stack.set_exposure(labeled.matrix, 1.0)
    name = state.stack.model_names[-1]
    synthesizer = RowSynthesizer(
        state.schema, matrix, labeled.target, lambda rows: state.stack.predict(rows, [name])[name]
    )
    return synthesizer.generate_rows(
        max_rows, deadline=deadline, thread_count=thread_count, seed=seed
    )


def _train_student(
    teacher: Stack,
    labeled: LabeledRows,
    rows: SyntheticRows,
    *,
    holdout_count: int,
    deadline: Deadline,
    seed: int,
) -> FoldModel:
    """Train on all but the first `holdout_count` synthetic rows, which select the step counts."""
    exposure = teacher.get_exposure(labeled.matrix)
    base_target = labeled.target if exposure is None else labeled.target.to_rates(exposure)
    weights = base_target.loss_weights[rows.base_rows]
    target = create_imitation_target(teacher.problem, rows.predictions, weights)
    reserved = teacher.reserved_columns
    matrix, base_matrix = (
        reserved.mask_features(item) if reserved else item for item in (rows.matrix, labeled.matrix)
    )
    zeros = np.zeros(rows.predictions.shape, np.float32)
    fold = FoldData(
        matrix=matrix[holdout_count:],
        target=target[holdout_count:],
        init_raw=zeros[holdout_count:],
        validation_matrix=matrix[:holdout_count],
        validation_init_raw=zeros[:holdout_count],
        seed=seed,
        # A leaf with more synthetic rows than any base row has cannot come from a single one.
        min_row_count=int(np.bincount(rows.base_rows).max()) + 1,
    )
    fill_values = compute_fill_values(base_matrix, base_target)
    return fit_student(teacher, fold, target[:holdout_count], fill_values, deadline)


def _select_holdout(
    teacher: Stack, labeled: LabeledRows, rows: SyntheticRows, row_count: int
) -> _Holdout:
    base_rows = rows.base_rows[:row_count]
    matrix, predictions = rows.matrix[:row_count], rows.predictions[:row_count]
    if (exposure := teacher.get_exposure(labeled.matrix)) is not None:
        matrix = teacher.set_exposure(matrix, exposure[base_rows])
        predictions = predictions * exposure[base_rows, None]
    return _Holdout(matrix, predictions, labeled.target.sample_weights[base_rows])


def _append_student(teacher: Stack, model: FoldModel) -> Stack:
    """Add the student as a base layer, so that a default `save` omits the layers below it."""
    blend = Blend((_BAG_NAME,), np.ones(1), scale=1.0, prior=teacher.layers[0].blend.prior)
    name = "distilled" if "deployed" in teacher.model_names else "deployed"
    layer = Layer(name, {_BAG_NAME: Bag((model,), uses_voting=False)}, blend, is_base=True)
    return replace(teacher, layers=(*teacher.layers, layer))


def _measure_fidelity(
    state: PredictorState, holdout: _Holdout, predictions: Array
) -> tuple[str, float]:
    """Describe the student's distance from the teacher, and estimate its relative loss increase."""
    problem = state.label.problem
    if problem.is_classification:
        target = create_imitation_target(problem, holdout.predictions, holdout.weights)
        divergence = target.compute_loss(predictions)
        increase = divergence / (state.training_scores.get("log_loss", math.inf) + 1e-30)
        return f"a KL divergence of {divergence:.3g}", increase
    expected, actual = map(problem.restore_predictions, (holdout.predictions, predictions))
    rmse = math.sqrt(np.average((expected - actual)[:, 0] ** 2, weights=holdout.weights))
    increase = math.hypot(1, rmse / (state.training_scores.get("rmse", math.inf) + 1e-30)) - 1
    return f"an RMSE of {rmse:.3g}", increase


def _extend_leaderboard(
    state: PredictorState, fidelity: str, seconds: float
) -> tuple[LeaderboardRow, ...]:
    """Add the rows of the student's bag and blend, which `state.stack` already has."""
    teacher = state.leaderboard[-1]
    hyperparameters = {f"net.{key}": value for key, value in MLP_PARAMS}
    hyperparameters |= {f"lightgbm.{key}": value for key, value in TREE_PARAMS}
    bag = LeaderboardRow(
        model=_BAG_NAME,
        layer=teacher.layer + 1,
        source="distilled",
        family="net+lightgbm",
        score=math.nan,
        fit_seconds=seconds,
        note=f"imitates {teacher.model} with {fidelity} on held-out synthetic rows",
        config={"hyperparameters": hyperparameters, "steps": None, "options": {}},
    )
    note = f"score is that of its teacher, {teacher.model}"
    blend = LeaderboardRow(state.stack.layers[-1].name, bag.layer, score=teacher.score, note=note)
    return (*state.leaderboard, bag, blend)
