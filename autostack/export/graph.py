"""A builder of ONNX graphs, whose symbolic tensors have NumPy's operators and broadcasting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from autostack.errors import InputError

type Operand = Tensor | ArrayLike
type Shape = Sequence[int | str] | None  # None leaves the rank unspecified

ML_DOMAIN = "ai.onnx.ml"
MAX_MODEL_BYTES = 2_000_000_000  # a protocol buffer holds under 2 GiB
_OPSETS = {"": 26, ML_DOMAIN: 5}  # the first with `BitCast` and with `TreeEnsemble`
_END_INDEX = np.iinfo(np.int64).max


class Graph:
    """The nodes and constants of a model under construction."""

    def __init__(self, input_names: Iterable[str]) -> None:
        """Start an empty graph, whose internal names differ from all `input_names`."""
        self._input_names = set(input_names)
        self._names = (name for index in count() if (name := f"_{index}") not in self._input_names)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []  # of the subgraph that is being built, if any
        self._constants: dict[tuple[Any, ...], Tensor] = {}
        self._initializers: list[onnx.TensorProto] = []
        self._byte_count = 0

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape, description: str) -> Tensor:
        """Declare an input. The dtype `object` stands for strings."""
        tensor = Tensor(self, name, np.dtype(dtype))
        self._inputs.append(_describe_tensor(tensor, shape, description))
        return tensor

    def add_constant(self, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
        """Return a tensor as it is, or store an array as `dtype`. Equal arrays are stored once."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, dtype)
        content = tuple(array.flat) if array.dtype == object else array.tobytes()
        if (key := (array.dtype, array.shape, content)) not in self._constants:
            self._constants[key] = Tensor(self, next(self._names), array.dtype)
            self._initializers.append(numpy_helper.from_array(array, self._constants[key].name))
            self._count_bytes(self._initializers[-1].ByteSize())
        return self._constants[key]

    def add_node(
        self,
        operator: str,
        inputs: Sequence[Operand | None],
        dtypes: Sequence[DTypeLike],
        **attributes: Any,
    ) -> list[Tensor]:
        """Append a node.

        Args:
            operator: The name of an operator of the default domain or of `ML_DOMAIN`.
            inputs: Its inputs. Python integers become int64, and None omits an optional input.
            dtypes: The dtype of each output.
            **attributes: Its attributes. An array becomes a tensor.

        Returns:
            The outputs.
        """
        outputs = [Tensor(self, next(self._names), np.dtype(dtype)) for dtype in dtypes]
        names = ["" if value is None else self.add_constant(value).name for value in inputs]
        domain = None if onnx.defs.has(operator) else ML_DOMAIN
        node = helper.make_node(operator, names, [output.name for output in outputs], domain=domain)
        node.attribute.extend(_make_attribute(*item) for item in attributes.items())
        self._count_bytes(node.ByteSize())
        self._nodes.append(node)
        return outputs

    def add_loop(
        self,
        body: Callable[..., Sequence[Tensor]],
        states: Sequence[Tensor],
        iteration_count: Operand | None = None,
        should_continue: Callable[..., Tensor] | None = None,
    ) -> list[Tensor]:
        """Repeat `states = body(index, *states)`, and return the last states.

        Args:
            body: Builds one iteration. Its results after the states are returned too, each stacked
                over the iterations.
            states: The initial states.
            iteration_count: The maximum number of iterations, as a scalar.
            should_continue: Maps the results of an iteration to a boolean scalar.
        """
        input_dtypes = [np.dtype(np.int64), np.dtype(bool), *(state.dtype for state in states)]
        inputs = [Tensor(self, next(self._names), dtype) for dtype in input_dtypes]
        results: list[Tensor] = []

        def build_outputs() -> list[Tensor]:
            results.extend(body(inputs[0], *inputs[2:]))
            return [should_continue(*results) if should_continue else inputs[1], *results]

        shapes: list[Shape] = [(), (), *(None for _ in states)]
        descriptions = map(_describe_tensor, inputs, shapes, strict=True)
        subgraph = self._build_subgraph(build_outputs, descriptions)
        dtypes = [result.dtype for result in results]
        return self.add_node("Loop", [iteration_count, True, *states], dtypes, body=subgraph)

    def add_branch(
        self, condition: Tensor, build_result: Callable[[], Tensor], default: Tensor
    ) -> Tensor:
        """Return a result that is computed only if the scalar `condition` holds, or `default`."""
        return condition.apply(
            "If",
            dtype=default.dtype,
            then_branch=self._build_subgraph(lambda: [build_result()]),
            else_branch=self._build_subgraph(lambda: [default]),
        )

    def serialize(
        self, outputs: Mapping[str, tuple[Tensor, Shape]], metadata: Mapping[str, str]
    ) -> bytes:
        """Return the model's file. An output that is named like an input gets the suffix `_`."""
        descriptions = []
        for name, (tensor, shape) in outputs.items():
            while name in self._input_names:
                name += "_"
            self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            descriptions.append(_describe_tensor(Tensor(self, name, tensor.dtype), shape))
        model = helper.make_model_gen_version(
            helper.make_graph([], "autostack", self._inputs, descriptions),
            opset_imports=[helper.make_opsetid(*item) for item in _OPSETS.items()],
            producer_name="autostack",
        )
        model.graph.node.extend(self._nodes)
        model.graph.initializer.extend(self._initializers)
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())

    def _build_subgraph(
        self,
        build_outputs: Callable[[], Sequence[Tensor]],
        inputs: Iterable[onnx.ValueInfoProto] = (),
    ) -> onnx.GraphProto:
        outer_nodes, self._nodes = self._nodes, []
        # A subgraph cannot return a tensor of an outer graph directly.
        outputs = [_describe_tensor(output.apply("Identity")) for output in build_outputs()]
        nodes, self._nodes = self._nodes, outer_nodes
        return helper.make_graph(nodes, next(self._names), list(inputs), outputs)

    def _count_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        if self._byte_count > MAX_MODEL_BYTES:
            raise InputError(
                f"The ONNX graph would exceed the format's limit of {MAX_MODEL_BYTES:,} bytes. "
                'Export a smaller predictor, from `distill` or from recipe="deploy".'
            )


def _describe_tensor(
    tensor: Tensor, shape: Shape = None, description: str = ""
) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(tensor.name, element_type, shape, description)


def _make_attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, numpy_helper.from_array(value))
    if isinstance(value, list) and isinstance(value[0], int):  # the helper checks every element
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, value)


def _define_operator(
    operator: str, dtype: DTypeLike | None = None, **attributes: Any
) -> Callable[[Tensor, Operand], Tensor]:
    """Return the method for a binary operator. It converts a constant to the tensor's dtype."""

    def apply_operator(self: Tensor, other: Operand) -> Tensor:
        return self.apply(operator, self.convert(other), dtype=dtype, **attributes)

    return apply_operator


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of a graph. Each operation appends nodes to that graph. Dtypes are never promoted."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # makes `array + tensor` call `__radd__`
    __add__ = __radd__ = _define_operator("Add")
    __sub__ = _define_operator("Sub")
    __mul__ = __rmul__ = _define_operator("Mul")
    __truediv__ = _define_operator("Div")  # truncates integers
    __mod__ = _define_operator("Mod")  # only for integers
    __matmul__ = _define_operator("MatMul")
    __lt__ = _define_operator("Less", bool)
    __le__ = _define_operator("LessOrEqual", bool)
    __gt__ = _define_operator("Greater", bool)
    __ge__ = _define_operator("GreaterOrEqual", bool)
    __and__ = _define_operator("And")
    __or__ = _define_operator("Or")
    __xor__ = _define_operator("BitwiseXor")
    __lshift__ = _define_operator("BitShift", direction="LEFT")
    __rshift__ = _define_operator("BitShift", direction="RIGHT")
    equals = _define_operator("Equal", bool)
    minimum = _define_operator("Min")
    maximum = _define_operator("Max")

    def __rsub__(self, other: Operand) -> Tensor:
        return self.convert(other) - self

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.convert(other) / self

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def apply(
        self, operator: str, *inputs: Operand, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Tensor:
        """Apply an operator whose first input is this tensor, and by default has its dtype."""
        dtypes = [self.dtype if dtype is None else dtype]
        return self.graph.add_node(operator, [self, *inputs], dtypes, **attributes)[0]

    def convert(self, value: Operand) -> Tensor:
        """Return a tensor as it is, or a constant of this tensor's dtype."""
        return self.graph.add_constant(value, self.dtype)

    def cast(self, dtype: DTypeLike, operator: str = "Cast") -> Tensor:
        """Convert the values or, with the operator `BitCast`, reinterpret their bits."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else self.apply(operator, dtype=dtype, to=element_type)

    def take(self, indices: Operand, axis: int = 0) -> Tensor:
        """Index one axis, like `np.take`."""
        return self.apply("Gather", self.graph.add_constant(indices, np.int64), axis=axis)

    def take_along_rows(self, indices: Tensor) -> Tensor:
        """Index each row with its own indices, like `np.take_along_axis` on axis 1."""
        return self.apply("GatherElements", indices, axis=1)

    def look_up(self, table: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """Return `table[self]`."""
        return self.graph.add_constant(table, dtype).take(self)

    def slice_columns(self, start: int, end: int = _END_INDEX) -> Tensor:
        """Return `self[:, start:end]`."""
        return self.apply("Slice", [start], [end], [1])

    def expand_dims(self, axis: int = -1) -> Tensor:
        return self.apply("Unsqueeze", [axis])

    def reshape(self, *shape: int) -> Tensor:
        """Reshape. A size of 0 keeps that of the input, and -1 is inferred."""
        return self.apply("Reshape", shape)

    def get_shape(self, **limits: int) -> Tensor:
        """Return the sizes of the axes from `start` to `end`, by default of all."""
        return self.apply("Shape", dtype=np.int64, **limits)

    def sum(self, axis: int) -> Tensor:
        """Sum over one axis, which keeps the size 1."""
        return self.apply("ReduceSum", [axis])

    def count_nonzero(self, axis: int = 1) -> Tensor:
        """Count the true elements along one axis, which keeps the size 1."""
        return self.cast(np.int64).sum(axis)

    def count_cumulatively(self, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        """Count the true elements of each row up to each column; with `reverse`, from its end."""
        options = {"exclusive": int(exclusive), "reverse": int(reverse)}
        return self.cast(np.int64).apply("CumSum", 1, dtype=np.int64, **options)

    def any(self) -> Tensor:
        """Return whether any element is true, as a scalar."""
        return self.cast(np.int64).apply("ReduceSum", keepdims=0) > 0

    def clip(self, low: Operand, high: Operand) -> Tensor:
        """Limit the values. NaN stays NaN, and the limits broadcast, unlike those of `Clip`."""
        return self.maximum(low).minimum(high)

    def is_nan(self) -> Tensor:
        return self.apply("IsNaN", dtype=bool)

    def mask_infinity(self) -> Tensor:
        """Replace infinite values with NaN."""
        return self.replace(self.apply("IsInf", dtype=bool), np.nan)

    def replace(self, mask: Operand, value: Operand) -> Tensor:
        """Return `value` where `mask` is true, and this tensor elsewhere."""
        return self.graph.add_node("Where", [mask, self.convert(value), self], [self.dtype])[0]

    def fill_nan(self, value: Operand) -> Tensor:
        return self.replace(self.is_nan(), value)

    def repeat_per_row(self, row: ArrayLike, dtype: DTypeLike) -> Tensor:
        """Return a matrix that has the vector `row` once for each row of this tensor."""
        shape = concatenate([self.get_shape(end=1), [np.size(row)]], axis=0)
        return self.graph.add_constant(row, dtype).apply("Expand", shape)


def concatenate(blocks: Sequence[Operand], axis: int = 1) -> Tensor:
    """Concatenate tensors and constants. At least one block is a tensor."""
    tensor = next(block for block in blocks if isinstance(block, Tensor))
    first, *others = map(tensor.convert, blocks)
    return first.apply("Concat", *others, axis=axis) if others else first


def add_all(terms: Iterable[Tensor]) -> Tensor:
    """Sum tensors from left to right, which is the order in which `predict` rounds."""
    first, *others = terms
    return sum(others, first)
