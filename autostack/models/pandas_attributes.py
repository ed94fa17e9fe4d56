"""Conversion of the pandas objects in a fitted estimator, which skops cannot save, to arrays.

An estimator is trained on a dataframe, so it may keep `X.columns`, `X.mean()` or `X` itself.
Pickle only serves to copy an estimator that is in memory: no pickle is saved, or read from a file.
"""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass
class PackedPandas:
    """A pandas object as NumPy arrays. Saved files refer to this class by its module and name.

    Attributes:
        kind: A key of `_CONSTRUCTORS`.
        arguments: The arguments of that constructor, which may be packed themselves.
    """

    kind: str
    arguments: tuple[Any, ...]


PACKED_TYPE_NAME = f"{PackedPandas.__module__}.{PackedPandas.__name__}"
_CONSTRUCTORS: dict[str, Any] = {
    "index": lambda values, dtype, name: pd.Index(values, dtype=dtype, name=name),
    "series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "frame": lambda values, index, columns: pd.DataFrame(
        {number: column.array for number, column in enumerate(values)}, index
    ).set_axis(columns, axis=1),
}


def pack_pandas(estimator: Any) -> Any:
    """Return a copy of `estimator` with a `PackedPandas` for each index, series and dataframe."""
    return _copy_with_pickler(_Packer, estimator)


def unpack_pandas(estimator: Any) -> Any:
    """Return a copy of `estimator` in which the changes of `pack_pandas` are reverted."""
    return _copy_with_pickler(_Unpacker, estimator)


def _copy_with_pickler(pickler_class: type[pickle.Pickler], value: Any) -> Any:
    buffer = io.BytesIO()
    pickler_class(buffer).dump(value)
    return pickle.loads(buffer.getbuffer())


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        match value:
            case pd.Index() if value.nlevels == 1:
                return PackedPandas, ("index", (value.to_numpy(), str(value.dtype), value.name))
            case pd.Series():
                return PackedPandas, ("series", (pd.Index(value), value.index, value.name))
            case pd.DataFrame():
                columns = [pd.Index(column) for _, column in value.items()]
                return PackedPandas, ("frame", (columns, value.index, value.columns))
        return NotImplemented


class _Unpacker(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, PackedPandas):
            return _construct_pandas, (value.kind, value.arguments)
        return NotImplemented


def _construct_pandas(kind: str, arguments: tuple[Any, ...]) -> Any:
    return _CONSTRUCTORS[kind](*arguments)
