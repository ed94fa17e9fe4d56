"""Normalization of the notation of numbers in a character matrix; see `characters.py`.

It rewrites the digits without rounding them. The result therefore differs from Python's only for a
number that float64 cannot represent to its last digit.
"""

import numpy as np

from autostack.export.characters import (
    PADDING,
    accumulate_any,
    compact_rows,
    is_between,
    match_regex,
)
from autostack.export.graph import Tensor, concatenate

NUMBER_PATTERN = r"[-+]?(\d*\.?\d+|(\d+\.?\d*|\.\d+)e[-+]?0*\d{1,3})"
_MAX_INTEGER_DIGITS = 30  # `strings.parse_value` reads a longer integer as a float
_MAX_FRACTION_DIGITS = 20  # 3 zeros and the 17 significant digits of a float
_FIXED_POINT_RANGE = (-3, 16)  # of the point's position, in which `str` uses no exponent
_ZERO = ord("0")


def format_numbers(characters: Tensor, texts: Tensor) -> Tensor:
    """Compute `str(strings.parse_value(text)).removesuffix(".0")`. The result is not compact.

    Args:
        characters: A compact matrix. Rows that do not match `NUMBER_PATTERN` get any result.
        texts: The same rows as strings. Shape (texts, 1).
    """
    digits, point = _parse_digits(characters, texts)
    is_integer = match_regex(texts, rf"[-+]?\d{{1,{_MAX_INTEGER_DIGITS}}}(\.0+)?")
    is_fixed = is_integer | point.equals(point.clip(*_FIXED_POINT_RANGE))
    is_negative = match_regex(texts, "-.*") & ~(is_integer & (digits.slice_columns(0, 1) < 0))
    return concatenate(
        [
            point.convert(ord("-")).replace(~is_negative, PADDING),
            _format_mantissa(digits, point.replace(~is_fixed, 1)),
            _format_exponent(point - 1).replace(is_fixed, PADDING),
        ]
    )


def _parse_digits(characters: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the significant digits and the point's position: the value is `0.digits * 10**point`.

    The digits are a compact matrix, and the position has shape (texts, 1).
    """
    is_digit = is_between(characters, "0", "9")
    is_exponent = is_digit & accumulate_any(characters.equals(ord("e")))
    digit_indices = is_exponent.count_cumulatively(reverse=True).minimum(4)
    terms = (characters - _ZERO) * digit_indices.look_up([0, 1, 10, 100, 0])
    exponent = terms.replace(~is_exponent, 0).sum(axis=1)
    exponent = exponent.replace(match_regex(texts, ".*e-.*"), 0 - exponent)

    is_mantissa = is_digit & ~is_exponent
    is_nonzero = is_mantissa & (characters > _ZERO)
    is_leading, is_trailing = ~accumulate_any(is_nonzero), ~accumulate_any(is_nonzero, reverse=True)
    is_integer_part = is_mantissa & ~accumulate_any(characters.equals(ord(".")))
    point = is_integer_part.count_nonzero() - (is_mantissa & is_leading).count_nonzero() + exponent
    digits = compact_rows(characters.replace(~is_mantissa | is_leading | is_trailing, PADDING))
    return digits, point.replace(is_nonzero.count_nonzero().equals(0), 1)


def _format_mantissa(digits: Tensor, point: Tensor) -> Tensor:
    """Insert the decimal point, and the zeros between it and the significant digits."""
    digit_count = (digits >= 0).count_nonzero()

    def select_digits(indices: Tensor) -> Tensor:  # an index out of range selects a zero
        indices = indices.replace(indices >= digit_count, -1).maximum(-1)
        return digits.take_along_rows(indices).maximum(_ZERO)

    offsets = np.arange(-_MAX_INTEGER_DIGITS, 0)
    integer_indices, fraction_indices = point + offsets, point + np.arange(_MAX_FRACTION_DIGITS)
    return concatenate(
        [
            select_digits(integer_indices).replace((integer_indices < 0) & (offsets < -1), PADDING),
            point.convert(ord(".")).replace(point >= digit_count, PADDING),
            select_digits(fraction_indices).replace(fraction_indices >= digit_count, PADDING),
        ]
    )


def _format_exponent(exponent: Tensor) -> Tensor:
    """Write `e`, the sign, and two or three digits."""
    digits = exponent.apply("Abs") / [100, 10, 1]
    is_omitted = digits.equals([0, -1, -1])
    prefixes = np.array([list(b"e+"), list(b"e-")])
    prefix = (exponent < 0).cast(np.int64).reshape(-1).look_up(prefixes)
    return concatenate([prefix, (digits % 10 + _ZERO).replace(is_omitted, PADDING)])
