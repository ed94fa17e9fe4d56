"""The MLP's backpropagation, with finite differences as the reference."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import PROBLEM_TYPES

from autostack.learners.base import EarlyStoppingMonitor
from autostack.learners.mlp import MLPParams, backpropagate, fit_mlp, initialize_parameters
from autostack.models.mlp import merge_input_scales, run_forward_pass, split_parameters


def make_fixed_mask(activations):
    return np.resize([2.0, 0, 2], activations.shape)


@pytest.mark.parametrize("problem_type", PROBLEM_TYPES)
@pytest.mark.parametrize("dropout", [None, make_fixed_mask])
def test_backpropagate_matches_finite_differences(make_fold, problem_type, dropout):
    rng = np.random.default_rng(0)
    target = make_fold(problem_type, row_count=12).target
    target = replace(target, loss_weights=rng.permutation(np.linspace(0.5, 1.5, 12)))
    layer_sizes = (4, 6, 5, target.problem.output_count)
    parameter_count = len(initialize_parameters(layer_sizes, rng))
    flat_parameters = rng.normal(0, 0.7, parameter_count).astype(np.float32)
    inputs = rng.normal(size=(12, 4)).astype(np.float32)
    init_raw = rng.normal(size=(12, layer_sizes[-1]))

    def compute_loss(offsets):
        layers = merge_input_scales(split_parameters(flat_parameters + offsets, layer_sizes))
        outputs, _, _ = run_forward_pass(layers, inputs, training=True, dropout=dropout)
        return target.compute_loss(target.problem.inverse_link(init_raw + outputs))

    flat_gradient = np.zeros_like(flat_parameters)
    batch = (inputs, init_raw, target.encode_targets(), target.loss_weights)
    backpropagate(
        parameters=split_parameters(flat_parameters, layer_sizes),
        gradients=split_parameters(flat_gradient, layer_sizes),
        batch=[array.astype(np.float32) for array in batch],
        problem=target.problem,
        dropout=dropout,
    )
    epsilon = 1 / 128
    expected = [
        (compute_loss(offsets) - compute_loss(-offsets)) / (2 * epsilon)
        for offsets in epsilon * np.eye(parameter_count, dtype=np.float32)
    ]
    np.testing.assert_allclose(flat_gradient, expected, atol=1e-3, rtol=1e-3)


def test_predictions_in_batches_equal_those_of_one_pass(make_fold):
    fold = make_fold("multiclass", row_count=5_000)
    monitor = EarlyStoppingMonitor(lambda _: 0.0, exact_steps=6)
    model = fit_mlp(fold, MLPParams(width=8), monitor)[6]
    expected, _, _ = run_forward_pass(model.parameters, model.encoder.transform(fold.matrix))
    assert expected.any()
    np.testing.assert_allclose(model.predict_raw(fold.matrix), expected, atol=1e-6)
