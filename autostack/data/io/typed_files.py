"""Readers of the formats that store types: Parquet, Feather, JSON and ARFF."""

import json
import re
from collections.abc import Iterator
from itertools import chain, pairwise, product
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autostack.data import limits, strings
from autostack.data.io import frames, streams
from autostack.errors import InputError

type Batches = Iterator[pa.RecordBatch]

_BATCH_ROWS = 1_024  # few, because a short dictionary index can stand for a long string
_WHOLE_BATCH_ROWS, _NUMBER_BYTES = 1 << 20, 8
_BUFFERING = {"buffer_size": 1 << 16, "pre_buffer": False}  # or Arrow loads whole row groups
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_COMPRESSION_MAGIC = (0x184D2204, 0xFD2FB528)  # of LZ4 and Zstandard frames
_ARFF_ATTRIBUTE = r"""(?im)^\s*@attribute\s+('.*?'|".*?"|\S+)\s+(numeric|real|integer|date)\b.*"""


def read_parquet(path: Path, *, is_whole: bool) -> Batches:
    """Yield the rows of a file, or of a directory with its Hive partition keys."""
    from pyarrow import dataset, parquet

    parts = list(dataset.dataset(path, ignore_prefixes=[".", "_", "README"]).get_fragments())
    if not parts:
        raise InputError("the directory has no Parquet files.")
    schema = pa.unify_schemas([p.physical_schema for p in parts], promote_options="permissive")
    keys = _parse_partition_keys([Path(part.path).relative_to(path) for part in parts])
    for name in (name for name in keys if name not in schema.names):
        schema = schema.append(pa.field(name, keys[name].type))
    if is_whole:
        limits.check_size(sum(p.metadata.num_rows for p in parts) * len(schema), limits.VALUES)
        stored_size = sum(group.total_byte_size for part in parts for group in part.row_groups)
        limits.check_size(stored_size, limits.UNCOMPRESSED_BYTES)
        may_exceed = sum(map(_bound_decoded_size, parts)) > limits.UNCOMPRESSED_BYTES.maximum
        # Batches that are not much larger than the file are kept, so it is decoded only once.
        small_batches = read_parquet(path, is_whole=False)
        if may_exceed and (batches := _check_decoded_size(small_batches, 4 * stored_size)):
            yield from batches
            return
    yield pa.RecordBatch.from_pylist([], schema)
    batch_rows = _WHOLE_BATCH_ROWS if is_whole else _BATCH_ROWS
    options = {"memory_map": True} if is_whole else _BUFFERING
    for index, part in enumerate(parts):
        with parquet.ParquetFile(part.path, **options) as file:
            for batch in file.iter_batches(batch_rows, use_threads=is_whole):
                for name in set(schema.names) - set(batch.schema.names):
                    value = keys[name][index] if name in keys else None
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch if batch.schema == schema else batch.select(schema.names).cast(schema)


def _bound_decoded_size(part: Any) -> int:
    """Return the decoded size of a Parquet file, if each value were its column's longest."""
    from pyarrow.parquet import ParquetFile

    size, leaves = 0, [column.path for column in part.metadata.schema]
    with ParquetFile(part.path, read_dictionary=leaves, **_BUFFERING) as file:
        for group, index in product(range(file.num_row_groups), range(len(leaves))):
            chunk = file.metadata.row_group(group).column(index)
            is_prefixed = "DELTA_BYTE_ARRAY" in chunk.encodings
            is_indexed = chunk.physical_type == "BYTE_ARRAY" and "DICT" in str(chunk.encodings)
            longest = chunk.total_uncompressed_size if is_prefixed or is_indexed else 0
            # A dictionary that fills most of its chunk is as slow to read as all the values.
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            is_cheap = 2 * (chunk.data_page_offset - start) < chunk.total_compressed_size
            if is_cheap and not is_prefixed and longest * chunk.num_values > streams.CHUNK_BYTES:
                first = next(file.iter_batches(1, [group], [leaves[index]], use_threads=False))[0]
                if pa.types.is_dictionary(first.type):  # one row comes with the whole dictionary
                    longest = pc.max(pc.binary_length(first.dictionary)).as_py() or longest
            longest += max(_NUMBER_BYTES, file.schema.column(index).length)
            size += chunk.total_uncompressed_size + chunk.num_values * longest
    return size


def _parse_partition_keys(paths: list[Path]) -> dict[str, pa.Array]:
    """Return each key's value per file. Arrow's inference rejects nulls and merges `07` and `7`."""
    rows = [dict(x.split("=", 1) for x in path.parent.parts if "=" in x) for path in paths]
    keys = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name, _NULL_KEY) for row in rows]
        texts = pa.array([None if x == _NULL_KEY else unquote(x) for x in values], pa.string())
        numbers = strings.try_cast(texts, pa.int64()) or strings.try_cast(texts, pa.float64())
        is_lossless = numbers is not None and len(numbers.unique()) == len(texts.unique())
        keys[unquote(name)] = numbers if is_lossless else texts
    return keys


def read_feather(path: Path, *, is_whole: bool) -> Batches:
    """Yield the rows of an Arrow IPC file or stream."""
    buffer = pa.memory_map(str(path)).read_buffer()
    if is_whole:  # Arrow stores each buffer's uncompressed size directly before its frame
        words = np.frombuffer(buffer, "<u4", len(buffer) // 8 * 2).reshape(-1, 2)
        starts = np.flatnonzero(np.isin(words[1:, 0], _COMPRESSION_MAGIC) & (words[1:, 1] > 0))
        sizes = words.view("<u8")[starts]
        limits.check_size(int(sizes[sizes < 2**40].sum()), limits.UNCOMPRESSED_BYTES)
        _check_decoded_size(read_feather(path, is_whole=False))
    is_file = buffer[:6].to_pybytes() == b"ARROW1"
    reader = pa.ipc.open_file(buffer) if is_file else pa.ipc.open_stream(buffer)
    schema = reader.schema
    for index, field in enumerate(schema):  # Arrow cannot decode polars's dictionaries of views
        if pa.types.is_dictionary(field.type) and field.type.value_type == pa.string_view():
            schema = schema.set(index, field.with_type(pa.dictionary(pa.int32(), pa.string())))
    yield pa.RecordBatch.from_pylist([], schema)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        yield from pa.Table.from_batches([batch.cast(schema)]).to_batches(_BATCH_ROWS)


def _check_decoded_size(batches: Batches, max_kept_bytes: int = 0) -> list[pa.RecordBatch]:
    """Check the size limits batch by batch. Return the batches if they fit in `max_kept_bytes`."""
    kept, size, count = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        size += _decode_dictionaries(batch).nbytes
        limits.check_size(size, limits.UNCOMPRESSED_BYTES)
        limits.check_size(count := count + len(batch) * batch.num_columns, limits.VALUES)
        if size <= max_kept_bytes:
            kept.append(batch)
    return kept if size <= max_kept_bytes else []


def convert_batches(batches: Batches, *, is_whole: bool) -> Iterator[pd.DataFrame]:
    """Yield one frame, or chunks whose dtypes do not depend on their values."""
    if is_whole:
        yield frames.convert_arrow(pa.Table.from_batches(batches))
        return
    chunk, size = list[pa.RecordBatch](), 0
    for batch, next_batch in pairwise(chain(map(_decode_dictionaries, batches), [None])):
        chunk.append(batch)
        if next_batch is None or (size := size + chunk[-1].nbytes) > streams.CHUNK_BYTES:
            table, chunk, size = pa.Table.from_batches(chunk), [], 0
            yield table.to_pandas(types_mapper=frames.select_nullable_dtype, ignore_metadata=True)


def _decode_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace dictionary indices, which hide a column's size, by their values."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type):
            batch = batch.set_column(index, field.name, batch[index].dictionary_decode())
    return batch


def read_json(blocks: Iterator[bytes], *, is_whole: bool) -> Iterator[pd.DataFrame]:
    """Yield the rows of a JSON array, or of JSON Lines, which are read in chunks."""
    rows, names, line_count = list[dict[str, object]](), dict[str, None](), 0
    for block in blocks:
        is_array = not rows and not names and block.lstrip().startswith(b"[")
        for line in [b"".join([block, *blocks])] if is_array else block.splitlines():
            try:
                rows += json.loads(line if is_array else b"[%b]" % line)
            except json.JSONDecodeError as error:
                cause = f"line {line_count + error.lineno} is not valid JSON: {error.msg}"
                raise InputError(f"{cause}. Expected an array of rows, or one per line.") from error
            line_count += 1
        is_valid = all(isinstance(row, dict) for row in rows[-len(block) :])
        is_document = is_valid and line_count == len(rows) == 1 and not is_array
        if not is_valid or (is_document and {*map(type, rows[0].values())} <= {list, dict}):
            raise InputError("each row must be an object, as pandas writes with orient='records'.")
        if rows and not is_whole:  # inferred dtypes and absent keys would differ between chunks
            names |= dict.fromkeys(chain.from_iterable(rows))
            yield pd.DataFrame(rows, columns=list(names), dtype=object)
            rows = []
    if not names:
        yield frames.convert_rows(rows)


def read_arff(blocks: Iterator[bytes]) -> pd.DataFrame:
    """Read an ARFF file. Nominal, string and date attributes become strings."""
    import arff

    # liac-arff rejects dates and rounds long integers, so it reads those attributes as strings.
    text = b"".join(blocks).decode()
    content = arff.loads(re.sub(_ARFF_ATTRIBUTE, r"@attribute \1 string", text))
    frame = pd.DataFrame(content["data"], columns=list(dict(content["attributes"])), dtype="str")
    for quoted_name, attribute_type in re.findall(_ARFF_ATTRIBUTE, text):
        if attribute_type.lower() != "date":
            texts = frame[name := quoted_name.strip("'\"")].fillna("").tolist()
            numbers = [strings.parse_value(text) if text else None for text in texts]
            frame[name] = frames.preserve_integers(numbers)
    return frame
