"""Pixel coordinates for the report's SVG charts, which `templates/charts.html` draws.

The stack diagram shows each layer's *bags* (the fold models of one model config) and its *blend*
(the weighted average of those bags and, optionally, of the previous layer's blend).
*Known rows* repeat a training row or entity, and may pass through one more layer.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autostack.inspection.model_info import describe_known_rows
from autostack.models.stack import Stack

_PLOT_X_RANGE_PIXELS = (70, 465)  # within the 480 x 260 viewBox in charts.html
_PLOT_Y_RANGE_PIXELS = (215, 12)  # SVG's y axis points down
_MAX_TICK_INTERVALS = 6
_ROW_HEIGHT_PIXELS = 30
_PANEL_PADDING_PIXELS = 6
_PANEL_SPACING_PIXELS = 26
_MARGIN_PIXELS = 10


class Axis(NamedTuple):
    """A linear scale. Calling it maps a data value to a pixel coordinate.

    Attributes:
        low: The lowest data value on the axis.
        high: The highest data value on the axis.
        start: The pixel coordinate of `low`.
        end: The pixel coordinate of `high`.
    """

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        fraction = (value - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        """The data values of the ticks, which are multiples of 1, 2 or 5 times a power of 10."""
        span = self.high - self.low
        magnitude = 10.0 ** math.floor(math.log10(span / _MAX_TICK_INTERVALS))
        steps = (factor * magnitude for factor in (1, 2, 5, 10))
        step = next(step for step in steps if span / step <= _MAX_TICK_INTERVALS)
        return [n * step for n in range(math.ceil(self.low / step), int(self.high // step) + 1)]


def create_axes(x_values: Any, y_values: Any) -> tuple[Axis, Axis]:
    """Create the axes of a chart.

    Args:
        x_values: Values that the horizontal axis must cover. Any shape.
        y_values: Values that the vertical axis must cover. Any shape.

    Returns:
        The horizontal and the vertical axis.
    """
    return _fit_axis(x_values, *_PLOT_X_RANGE_PIXELS), _fit_axis(y_values, *_PLOT_Y_RANGE_PIXELS)


def _fit_axis(values: Any, start: float, end: float) -> Axis:
    """Create an axis that covers `values` with a margin of 5% of their range at each end.

    If the smallest value is exactly 0, as for counts and seconds, the axis starts at 0. If all
    values are equal, the margin is 5% of that value, or 1 if the value is 0.
    """
    low, high = float(np.min(values)), float(np.max(values))
    margin = 0.05 * (high - low) or 0.05 * abs(high) or 1.0
    return Axis(low - margin if low else low, high + margin, start, end)


def compute_stack_layout(stack: Stack) -> dict[str, Any]:
    """Lay out the stack diagram: one panel per layer, and a last one for any known rows.

    Args:
        stack: The fitted stack. Layers that the final blend does not use are omitted.

    Returns:
        The total `height` and the `panels`. Each panel has its `layer`, `top` and `height`, the
        `weights` and y coordinates (`input_ys`) of the blend's inputs, and the blend's `blend_y`.
    """
    layers = [(layer, layer.blend.weights_by_name) for layer in stack.drop_unused_models().layers]
    if stack.known_rows and (info := describe_known_rows(stack)):
        layers.append((stack.known_rows.layer, info["weights"]))
    panels = []
    top = _MARGIN_PIXELS
    for layer, weights in layers:
        row_count = 1 + len(weights)  # the first row is the panel's title
        input_ys = [top + row * _ROW_HEIGHT_PIXELS for row in range(1, row_count)]
        height = row_count * _ROW_HEIGHT_PIXELS + _PANEL_PADDING_PIXELS
        panel = {
            "layer": layer,
            "weights": weights,
            "top": top,
            "height": height,
            "input_ys": input_ys,
        }
        panels.append(panel | {"blend_y": (input_ys[0] + input_ys[-1]) / 2})
        top += height + _PANEL_SPACING_PIXELS
    return {"panels": panels, "height": top - _PANEL_SPACING_PIXELS + _MARGIN_PIXELS}
