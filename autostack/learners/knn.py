"""Distance-weighted k-nearest neighbors. A training *step* is one more neighbor.

The model stores its training rows. It converts the neighbors' average label to *raw predictions*
(log-odds, or the standardized label), smoothing class frequencies toward the *prior*, which is the
best constant prediction. Distances are measured between *inputs*: scaled and one-hot columns.
`problem.inverse_link` converts raw predictions to probabilities, and is the identity in regression.
"""

from dataclasses import replace

from pydantic import Field

from autostack.features.dense_encoding import estimate_input_count, fit_dense_encoder
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.models import Model, knn

_FIRST_STEP = 4  # the smallest neighbor count that is validated


class KNNParams(LearnerParams):
    """Hyperparameters of k-NN. In a configuration file, this model is `family = "neighbours"`.

    Attributes:
        neighbours: Maximum number of neighbors.
        rows: Maximum number of training rows that the model stores, sampled at random.
    """

    neighbours: int = Field(default=64, ge=1)
    rows: int = Field(default=20_000, ge=1)

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_knn`.

        Every row is allowed 3 copies of its inputs. A training row also holds its label, one value
        per output. For each neighbor, a validation row also holds that neighbor's label, and 12
        values for its index, distance and weight and their temporary copies. The 3 and the 12 are
        heuristic allowances, not exact counts.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`), and the cap on training rows (`max_rows`).
        """
        input_floats = 3 * estimate_input_count(column_count)
        floats_per_row = input_floats + output_count
        floats_per_validation_row = input_floats + self.neighbours * (12 + output_count)
        return MemoryEstimate(floats_per_row, floats_per_validation_row, max_rows=self.rows)


def fit_knn(fold: FoldData, params: KNNParams, monitor: EarlyStoppingMonitor) -> dict[int, Model]:
    """Search for the validation rows' neighbors once, then validate increasing neighbor counts.

    A step count that the caller has fixed (`monitor.exact_steps`) replaces `params.neighbours`.
    Each validated count is 1.5 times the previous one, and the search stops 8 neighbors beyond 1.3
    times the best count. These are heuristic choices.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        The model for each validated neighbor count.
    """
    fold = fold.sample_training_rows(params.rows)
    target, problem = fold.target, fold.target.problem
    prior = target.compute_prior()
    encoder = fit_dense_encoder(fold.matrix, target)
    max_count = monitor.exact_steps or params.neighbours
    points = encoder.transform(fold.matrix)
    labels = target.encode_targets()  # one-hot if multiclass
    model = knn.KNNModel(encoder, points, labels, target.loss_weights, neighbor_count=max_count)
    neighbor_indices, distances = model.find_neighbors(fold.validation_matrix)
    models: dict[int, Model] = {}
    for step in monitor.iterate_steps(_FIRST_STEP, max_count, growth=1.5, early_stopping_rounds=8):
        model = replace(model, neighbor_count=step)
        averages = model.average_labels(neighbor_indices, distances)
        raw_predictions = knn.convert_averages_to_raw(averages, problem, prior)
        monitor.record_predictions(problem.inverse_link(raw_predictions))
        models[step] = knn.LabelAverageModel(model, problem, prior)
    return models
