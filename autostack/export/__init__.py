"""Export of a predictor's whole pipeline as an ONNX graph. Its modules import `onnx`."""

from autostack.core.model_files import import_extra
from autostack.models.state import PredictorState


def serialize_onnx(state: PredictorState) -> bytes:
    """Convert a predictor to the ONNX model that docs/onnx.md describes.

    Args:
        state: The fitted state of the predictor.

    Returns:
        The content of the model's file.

    Raises:
        InputError: `onnx` is not installed, the graph cannot express a column or a model, or the
            file would exceed 2 GB.
    """
    import_extra("onnx", extra="onnx")
    from autostack.export.predictor import convert_predictor

    return convert_predictor(state)
