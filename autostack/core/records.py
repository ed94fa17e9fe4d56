"""Records: the frozen dataclasses of plain values and arrays that a saved predictor consists of.

`RECORD_TYPES` maps the tag that identifies a record in a saved file to the record's class.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, dataclass_transform

import numpy.typing as npt

type Array = npt.NDArray[Any]

RECORD_TYPES: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record[Class: type](tag: str) -> Callable[[Class], Class]:
    """Create a decorator that makes a class a frozen dataclass and registers it for serialization.

    Args:
        tag: The name of the class in saved files. The tag and the field names are part of the
            file format, whereas the class name is not.

    Returns:
        The class decorator. Instances of the class are compared by identity.
    """

    def register_class(cls: Class) -> Class:
        RECORD_TYPES[tag] = dataclass(frozen=True, eq=False)(cls)
        cls.__getstate__ = _get_field_values  # type: ignore[assignment]
        return cls

    return register_class


def _get_field_values(instance: Any) -> dict[str, Any]:
    """Return the state to pickle, which omits cached properties, since they can be large."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
