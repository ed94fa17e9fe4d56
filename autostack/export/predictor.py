"""Assembly of a predictor's graph from its schema, its stack and its label."""

import json

from autostack.export.columns import convert_schema
from autostack.export.graph import Graph
from autostack.export.outputs import convert_classes, convert_outputs
from autostack.export.stack import convert_stack
from autostack.models.state import PredictorState


def convert_predictor(state: PredictorState) -> bytes:
    """Return the content of the ONNX file; see `serialize_onnx`."""
    graph = Graph(state.schema.needed)
    outputs = convert_stack(state.stack, convert_schema(state.schema, graph))
    metadata = {"label": state.label.name, "problem_type": state.label.problem.type}
    if state.label.problem.is_classification:
        metadata["classes"] = json.dumps(convert_classes(state.label).tolist())
    if state.stack.quantile_layers:
        metadata["quantiles"] = json.dumps([layer.level for layer in state.stack.quantile_layers])
    return graph.serialize(convert_outputs(outputs, state.label, state.decision_rule), metadata)
