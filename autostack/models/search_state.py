"""The results of a finished model search, from which `fit(..., warm_start=...)` continues.

They cover the first layer only: the layers above it are retrained, since their inputs change. A
*bag* is one model configuration fitted on every cross-validation fold, and the *recipe* is the
stack's configuration. A *run* is one call of `fit`.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from typing import Any, Literal

from autostack.core import Array, record
from autostack.models.sklearn_adapter import SkopsObject
from autostack.models.stack import FoldModel


@record("stored_fold")
class StoredFold:
    """One fitted fold of a bag.

    Attributes:
        model: The fold model.
        step_count: Its number of training steps.
        predictions: Its predictions for the validation rows. Shape (validation rows, outputs).
        loss: Their loss.
        elapsed_seconds: The duration of its training.
        hit_time_limit: Whether the time budget ended its training.
    """

    model: FoldModel
    step_count: int
    predictions: Array
    loss: float
    elapsed_seconds: float
    hit_time_limit: bool


@record("stored_bag")
class StoredBag:
    """A bag with all or some of its folds.

    Attributes:
        config_name: Its name in the recipe or, for a tuning trial, the name of its Optuna study.
        config: Its recipe keys. An object in `settings`, such as an estimator, is a `SkopsObject`.
        trial_number: For a tuning trial, its number from 1; otherwise 0.
        fold_budget_seconds: The time budget of each fold.
        limits: The maximum rows and columns of a fold, and the resource that limits them.
        is_pruned: Whether Optuna's pruner stopped it.
        weight: Its weight in the layer's blend.
        step_count: The number of training steps that was chosen for all folds.
        fit_seconds: Its total training time.
        folds: Its finished folds, in order.
    """

    config_name: str
    config: dict[str, Any]
    trial_number: int
    fold_budget_seconds: float
    limits: tuple[int | None, int | None, Literal["time", "memory"]]
    is_pruned: bool
    weight: float
    step_count: int
    fit_seconds: float
    folds: tuple[StoredFold, ...]


@record("search_state")
class SearchState:
    """The first layer's bags, and all that a later run must share with the runs that fitted them.

    Attributes:
        version: The autostack version of those runs.
        data_hash: Identifies the encoded training rows.
        split_hash: Identifies the splits of the first cross-validation repeat.
        recipe_json: The recipe that was searched, with the chosen number of folds, as JSON.
        estimators: The user's unfitted estimators, which `recipe_json` refers to by index.
        seed: The seed of the splits.
        run_count: The number of runs so far.
        sampling_seconds: The first run's time limit, which determined any row subsample.
        total_seconds: The sum of the runs' time limits.
        sizing_seconds: The time limit from which the budgets of the newest full set of bags derive.
        bags: Every bag that has a finished fold.
        has_named_class: Whether a run was given `positive_class`, instead of inferring it.
    """

    version: str
    data_hash: str
    split_hash: str
    recipe_json: str
    estimators: tuple[SkopsObject, ...]
    seed: int
    run_count: int
    sampling_seconds: float
    total_seconds: float
    sizing_seconds: float
    bags: tuple[StoredBag, ...]
    has_named_class: bool = False
