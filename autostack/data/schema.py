"""The schema: the encoder of each column, fitted on the training table and applied to any other."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, concatenate_tfidf, record
from autostack.data import encoders, strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.column_names import is_id_name, match_columns, match_names
from autostack.data.encoders import ColumnEncoder, FeatureEncoder, NumericEncoder, UnusedColumn
from autostack.data.file_formats import get_option, mask_values
from autostack.data.number_parsing import NumberFormat
from autostack.data.strings import LogCallback
from autostack.data.text_encoder import TextEncoder
from autostack.data.type_inference import KINDS, fit_encoder, infer_encoder
from autostack.errors import InputError, suggest_name

_MIN_ROWS_TO_WARN = 5  # fewer rows may be all missing, or mostly unseen, by chance


@record("schema")
class Schema:
    """The column encoders, and the `na_values` of the training file."""

    columns: tuple[ColumnEncoder, ...]
    na_values: tuple[str, ...] = ()

    @property
    def kinds(self) -> dict[str, str]:
        """The type of each training column, by name."""
        return {column.name: column.kind for column in self.columns}

    @cached_property
    def needed(self) -> tuple[str, ...]:
        """The columns that a table must have."""
        return tuple(column.name for column in self._used)

    @cached_property
    def prediction_columns(self) -> tuple[str, ...]:
        """The columns that hold an external model's predictions, in feature order."""
        return tuple(column.name for column in self._used if column.kind == "prediction")

    @cached_property
    def is_category(self) -> Array:
        """A flag for each feature."""
        return np.array([flag for column in self._used for flag in column.is_category], bool)

    @property
    def is_calendar_part(self) -> Array:
        """A flag for each feature: whether it is a date's year, month or other calendar field."""
        flags = np.zeros(len(self.is_category), bool)
        for column in self._used:
            flags[self.feature_indices[column.name][1:]] = column.kind == "date"
        return flags

    @cached_property
    def feature_indices(self) -> dict[str, Array]:
        """The indices of each used column's features in the feature matrix, by column name."""
        ends = np.cumsum([len(column.is_category) for column in self._used])
        return dict(zip(self.needed, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))

    @cached_property
    def _used(self) -> list[FeatureEncoder]:
        """Sorted by name, so that a table's column order never matters. Predictions are last."""
        used = (column for column in self.columns if not isinstance(column, UnusedColumn))
        return sorted(used, key=lambda c: (c.kind == "prediction", c.name.casefold(), c.name))

    def __repr__(self) -> str:
        return f"Schema({self.kinds})"

    def find_id_columns(self, frame: pd.DataFrame) -> list[str]:
        """Return the columns that were IDs in training, and unused ones that are named like IDs."""
        known = {column.name: column for column in self.columns}

        def is_id(name: str) -> bool:
            column = known.get(name, UnusedColumn(name, "ignored"))
            if isinstance(column, encoders.CompoundEncoder):
                return column.whole is None
            is_unused_id = isinstance(column, UnusedColumn) and is_id_name(name)
            return column.kind == "id" or name.lower() == "id" or is_unused_id

        names = match_names(frame.columns, known)
        return [header for header, name in zip(frame.columns, names, strict=True) if is_id(name)]

    def transform(
        self, frame: pd.DataFrame, warn: LogCallback | None = None, order: Literal["C", "F"] = "C"
    ) -> FeatureMatrix:
        """Encode a table. `warn` receives a message for each column that has unusable values.

        `order` is the memory order: training gathers rows, whereas prediction reads columns.
        """
        if frame.shape == (0, 0):  # an empty list of rows cannot name its columns
            frame = frame.reindex(columns=list(self.kinds))
        frame = match_columns(frame, self.kinds)
        names = dict.fromkeys(frame.columns.tolist())
        if missing := [name for name in self.needed if name not in names]:
            hint = self._suggest_source(missing)
            raise InputError(f"The table lacks columns that the model uses: {missing}. {hint}")
        blocks, tfidf_blocks = {}, []
        if len(frame) == 1 and not self.na_values:
            blocks = self._encode_row(dict(zip(names, frame.to_numpy(object)[0], strict=True)))
        for encoder in (encoder for encoder in self._used if encoder.name not in blocks):
            column = mask_values(frame[encoder.name], self.na_values)
            if isinstance(encoder, TextEncoder):
                blocks[encoder.name], tfidf = encoder.encode(column)
                tfidf_blocks.append(tfidf)
            else:
                blocks[encoder.name] = encoder.encode(column)
            if warn and (message := _describe_unusable(encoder, column, blocks[encoder.name])):
                warn(message)
        values = np.empty((len(frame), len(self.is_category)), np.float32, order)
        np.concatenate([blocks[name] for name in self.needed], axis=1, out=values)
        return FeatureMatrix(values, self.is_category, concatenate_tfidf(tfidf_blocks))

    def _suggest_source(self, missing_names: list[str]) -> str:
        """Return how to obtain the columns that a table lacks."""
        if external := [name for name in missing_names if name in self.prediction_columns]:
            return f"{external} must hold the external model's predictions for these rows."
        hint = "If their values are unknown, add them as None or as empty values."
        if all("." in name for name in missing_names):  # a joined column is named TABLE.COLUMN
            return f"If they are from side tables, call submission.joined.join_rows. {hint}"
        return hint

    def _encode_row(self, row: dict[str, Any]) -> dict[str, Array]:
        """Encode the values that need no parsing, because pandas is slow to extract a column."""
        blocks, numbers = {}, []
        for encoder in self._used:
            value = row[encoder.name]
            if isinstance(encoder, CategoricalEncoder) and isinstance(value, str):
                blocks[encoder.name] = encoder.encode_texts([strings.format_value(value)])
            elif isinstance(encoder, NumericEncoder) and _is_plain_number(value, encoder):
                numbers.append((encoder.name, value, encoder.offset, encoder.scale))
        if numbers:
            names, *arguments = zip(*numbers, strict=True)
            values = encoders.rescale(*np.array(arguments, float))
            blocks |= zip(names, values[:, None, None], strict=True)
        return blocks

    def check_values(self, frame: pd.DataFrame, description: str) -> None:
        """Raise the `InputError` that `transform` would, without the cost of encoding text."""
        try:
            for encoder in self._used:
                column = mask_values(frame[encoder.name], self.na_values)
                if isinstance(encoder, TextEncoder):
                    strings.to_raw_texts(column)  # enforces the size limit of a value
                elif not isinstance(encoder, CategoricalEncoder):  # which accepts any value
                    encoder.encode(column)
        except InputError as error:
            raise InputError(f"Cannot predict {description}: {error}") from None

    def split_by_column(self, matrix: FeatureMatrix) -> dict[str, FeatureMatrix]:
        """Split a result of `transform` into one matrix for each used column."""
        blocks, term_start = {}, 0
        for encoder in self._used:
            indices, tfidf = self.feature_indices[encoder.name], None
            if isinstance(encoder, TextEncoder) and matrix.tfidf is not None:
                tfidf = matrix.tfidf[:, term_start : term_start + len(encoder.terms)]
                term_start += len(encoder.terms)
            values = matrix.values[:, indices[0] : indices[-1] + 1]
            blocks[encoder.name] = FeatureMatrix(values, self.is_category[indices], tfidf)
        return blocks


def _is_plain_number(value: object, encoder: NumericEncoder) -> bool:
    is_number = isinstance(value, float) or (type(value) is int and abs(value) < 2**63)
    is_unitless = isinstance(encoder.value_format, NumberFormat) and not encoder.value_format.unit
    return is_number and is_unitless and not encoder.unparsed_encoder


def _describe_unusable(encoder: FeatureEncoder, column: pd.Series, features: Array) -> str | None:
    """Describe values that cannot be parsed, or a column that is all missing or mostly unseen."""
    subject, is_large = f"Column {encoder.name!r}", len(column) >= _MIN_ROWS_TO_WARN
    may_be_empty = is_large and np.array_equal(features[0], features[-1], equal_nan=True)
    if may_be_empty and _is_all_missing(column):
        return f"{subject} is missing in all {len(column):,} rows."
    if encoder.kind in ("number", "code") and strings.is_numeric(column):
        return None
    counts = strings.count_unparsed(column, np.fmax.reduce(features, axis=1))
    count, is_category = sum(counts.values()), encoder.kind == "category"
    if count and is_category and column.dtype.kind == "f" and column.abs().max() > 2**53:
        return f"{subject} has floats, which round 64-bit IDs. Unmatched ones count as unseen."
    if not count or (is_category and not (is_large and 2 * count > len(column))):
        return None
    cause = "are unseen categories" if is_category else f"cannot be parsed as a {encoder.kind}"
    effect = "a rare category" if is_category else "missing"
    effect = f"and count as {effect}, such as {strings.cite_value(column, next(iter(counts)))}"
    return f"{subject}: {count:,} of {len(column):,} values {cause} {effect}."


def _is_all_missing(column: pd.Series) -> bool:
    first = column.array[0]
    may_be_missing = strings.is_missing(first.strip()) if isinstance(first, str) else pd.isna(first)
    return may_be_missing is True and strings.to_texts(column).null_count == len(column)


def infer_schema(
    frame: pd.DataFrame, column_kinds: Mapping[str, str], log: LogCallback | None = None
) -> Schema:
    """Fit an encoder for each column of `frame`, of the kind in `column_kinds` or else inferred."""
    for name, kind in column_kinds.items():
        if str(kind).partition(":")[0] not in KINDS:
            cause = f"column_kinds has the unknown kind {kind!r} for column {name!r}"
            raise InputError(f"{cause}. {suggest_name(kind, KINDS)}")

    def fit_column(item: tuple[Any, pd.Series]) -> ColumnEncoder:
        kind = column_kinds.get(item[0])
        return fit_encoder(*item, kind) if kind else infer_encoder(*item)

    largest_first = sorted(frame.items(), key=lambda item: -item[1].nbytes)
    results = strings.map_columns(fit_column, largest_first, len(frame))
    fitted = {encoder.name: encoder for encoder in results}
    na_values = tuple(get_option(frame, "na_values") or ())
    schema = Schema(tuple(fitted[name] for name in frame.columns), na_values)
    if not schema.needed:
        hint = f" The others are {schema.kinds}: column_kinds can change that." if fitted else ""
        raise InputError(f"The table has no column to learn from besides the label.{hint}")
    for encoder in schema.columns:
        if log and isinstance(encoder, CategoricalEncoder) and encoder.aliases:
            aliases = [alias[:60] for alias in encoder.aliases]
            log(f"In column {encoder.name!r}, {aliases} are merged into a more frequent category.")
    return schema
