"""Reading and writing the saved file, which docs/format.md specifies.

The file is a ZIP archive of one JSON document, one `.npy` array pool per dtype, and checksums. The
document is a tree of records: dataclasses that `@record` has registered under a tag. Modules that
are imported here but not used are imported to register their records. A user's scikit-learn
estimator is stored with skops, a pickle alternative that loads only trusted types.
"""

import dataclasses
import hashlib
import io
import json
import math
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import IO, Any, Literal

import numpy as np
import pandas as pd

from autostack.core import RECORD_TYPES, Array
from autostack.errors import InputError, PretrainedModelError
from autostack.features import text_embedding  # noqa: F401
from autostack.models import (  # noqa: F401
    gaussian_process,
    knn,
    linear,
    local_level,
    migration,
    mlp,
    tabicl,
    trees,
)
from autostack.models.pandas_attributes import PACKED_TYPE_NAME, pack_pandas, unpack_pandas
from autostack.models.sklearn_adapter import SkopsObject

type Validator = Callable[[Any], None]
type TrustedTypes = Collection[str] | Literal[True]  # names of types that skops may load, or all
FORMAT_VERSION = 2
_DOCUMENT_NAME = "autostack.json"
_CHECKSUMS_NAME = "sha256.txt"
_COMPRESSION_METHODS = (zipfile.ZIP_ZSTANDARD, zipfile.ZIP_STORED)
_ALWAYS_ALLOWED_BYTES = 64_000_000
_MAX_COMPRESSION_RATIO = 50


class _UnsupportedFileError(Exception):
    """An undamaged file cannot be loaded. The message gives the reason and the fix."""


def serialize(root: object) -> bytes:
    """Convert a record to the content of a saved file.

    Args:
        root: The record to save, usually a `PredictorState`.

    Returns:
        The ZIP archive. It is uncompressed if `deserialize` would reject its compression ratio.

    Raises:
        InputError: If `root` holds an estimator that skops cannot save and load.
    """
    encoder = _Encoder()
    document = {"format_version": FORMAT_VERSION, "predictor": encoder.encode(root)}
    members = {_DOCUMENT_NAME: json.dumps(document).encode()}
    for name, arrays in encoder.pools.items():
        buffer = io.BytesIO()
        np.save(buffer, np.concatenate(arrays, axis=None), allow_pickle=False)
        members[name] = buffer.getvalue()
    members[_CHECKSUMS_NAME] = _compute_checksums(members)
    for method in _COMPRESSION_METHODS:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():  # ZipInfo's fixed date keeps saves reproducible
                archive.writestr(zipfile.ZipInfo(name), content, method, compresslevel=1)
        if _is_within_size_limit(map(len, members.values()), buffer.tell()):
            break
    return buffer.getvalue()


def deserialize(file: IO[bytes], name: object, validate: Validator, trusted: TrustedTypes) -> Any:
    """Load the record in a saved file of the current or an earlier format.

    Args:
        file: A seekable binary file, positioned at its start.
        name: What error messages call the file, such as its path.
        validate: Called with the record. Any exception from it reports the file as damaged.
        trusted: The estimator types to load besides those that skops trusts, or True for all.

    Returns:
        The record that was passed to `serialize`.

    Raises:
        InputError: If the file is damaged, is not a saved predictor, has a newer format, or holds
            an estimator that is untrusted or cannot be imported.
        PretrainedModelError: If it needs a pretrained model that is unavailable or has changed.
    """
    # The document is the first member, so even a truncated file has its name in the ZIP header.
    is_predictor_file = _DOCUMENT_NAME.encode() in file.read(64)
    try:
        archive = zipfile.ZipFile(file)
        is_predictor_file = bool(archive.getinfo(_DOCUMENT_NAME))  # KeyError if it is absent
        root = _decode_members(_read_members(archive, file.seek(0, io.SEEK_END)), trusted)
        validate(root)
    except PretrainedModelError as error:
        raise PretrainedModelError(f"{name} needs a pretrained model: {error}") from error
    except _UnsupportedFileError as error:
        raise InputError(f"{name} cannot be loaded: {error}") from error
    except Exception as error:
        reason = f"truncated or damaged ({error})" if is_predictor_file else "not a saved predictor"
        raise InputError(f"{name} is {reason}.") from error
    return root


def list_type_names(trusted: Iterable[str | type]) -> list[str]:
    """Return the fully qualified name of each type in `trusted`, which may also be a single one."""
    types = [trusted] if isinstance(trusted, str | type) else trusted
    return [cls if isinstance(cls, str) else f"{cls.__module__}.{cls.__name__}" for cls in types]


def _read_members(archive: zipfile.ZipFile, archive_bytes: int) -> dict[str, bytes]:
    """Decompress every member by name, after checking the declared sizes and methods."""
    infos = archive.infolist()
    if not _is_within_size_limit((info.file_size for info in infos), archive_bytes):
        raise ValueError(f"it would decompress to over {_MAX_COMPRESSION_RATIO} times its size")
    if any(info.compress_type not in _COMPRESSION_METHODS for info in infos):
        raise ValueError("its compression method is not Zstandard")
    return {info.filename: archive.open(info).read(info.file_size) for info in infos}


def _decode_members(members: dict[str, bytes], trusted: TrustedTypes) -> Any:
    """Verify the version and checksums, and return the root record. Consumes `members`."""
    document = json.loads(members[_DOCUMENT_NAME])
    version = document["format_version"]
    if version > FORMAT_VERSION:
        raise _UnsupportedFileError(f"format version {version} requires upgrading autostack.")
    if members.pop(_CHECKSUMS_NAME) != _compute_checksums(members):
        raise ValueError("its checksums do not match")
    names = members.keys() - {_DOCUMENT_NAME}
    pools = {name: np.load(io.BytesIO(members.pop(name)), allow_pickle=False) for name in names}
    decoder = _Decoder(version, pools, trusted)
    root = decoder.decode(document["predictor"])
    if decoder.untrusted:
        raise _UnsupportedFileError(
            "its estimators have types that can run arbitrary code. If you trust the file, load "
            f"it with trusted={sorted(decoder.untrusted)}, or pass each type with --trust."
        )
    return root


def _is_within_size_limit(member_bytes: Iterable[int], archive_bytes: int) -> bool:
    """Return whether the decompressed size is small enough to rule out a ZIP bomb."""
    return sum(member_bytes) <= max(_ALWAYS_ALLOWED_BYTES, _MAX_COMPRESSION_RATIO * archive_bytes)


def _compute_checksums(members: dict[str, bytes]) -> bytes:
    """Return the SHA-256 digests of `members`, sorted by name, in the format of `sha256sum`."""
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()


class _Encoder:
    """Converts records to JSON values, and collects their arrays.

    Attributes:
        pools: The arrays to concatenate into each ZIP member. There is one member per dtype,
            because thousands of small members would be slow to open.
    """

    def __init__(self) -> None:
        self.pools: dict[str, list[Array]] = defaultdict(list)
        self._pool_sizes: dict[str, int] = defaultdict(int)
        self._offsets: dict[tuple[str, bytes], int] = {}

    def encode(self, value: Any) -> Any:
        """Return `value` as a JSON scalar, a list, or an object whose only key is a type tag."""
        if isinstance(value, np.ndarray):
            return {"array": self._add_array(value)}
        if isinstance(value, pd.Index):
            levels = map(value.get_level_values, range(value.nlevels))
            return {"index": [self.encode(_encode_index_level(level)) for level in levels]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, dict):
            return {"dict": {key: self.encode(item) for key, item in value.items()}}
        if isinstance(value, SkopsObject):
            return {"skops": self._add_array(np.frombuffer(_dump_estimator(value.value), np.uint8))}
        if dataclasses.is_dataclass(value):
            tag = next(tag for tag, cls in RECORD_TYPES.items() if cls is type(value))
            names = [field.name for field in dataclasses.fields(value)]
            return {tag: {name: self.encode(getattr(value, name)) for name in names}}
        return value.item() if isinstance(value, np.generic) else value

    def _add_array(self, array: Array) -> list[Any]:
        """Pool `array` unless equal content is pooled, and return `[pool name, offset, shape]`."""
        pool_name = f"{array.dtype.name}.npy"
        key = pool_name, hashlib.sha256(array.tobytes()).digest()
        if key not in self._offsets:
            self._offsets[key] = self._pool_sizes[pool_name]
            self._pool_sizes[pool_name] += array.size
            self.pools[pool_name].append(array)
        return [pool_name, self._offsets[key], array.shape]


@dataclasses.dataclass
class _Decoder:
    """Converts JSON values back to records.

    Attributes:
        format_version: The version of the file. Records of format 1 are migrated.
        pools: The flat array in each ZIP member, by name.
        trusted: The estimator types to load besides those that skops trusts, or True for all.
        untrusted: The other estimator types encountered. Decoding continues after the first, so
            that one error message can list them all.
    """

    format_version: int
    pools: dict[str, Array]
    trusted: TrustedTypes
    untrusted: set[str] = dataclasses.field(default_factory=set)

    def decode(self, value: Any) -> Any:
        """Return the object that `_Encoder.encode` converted to the JSON value `value`."""
        if isinstance(value, list):
            return tuple(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag == "array":
            return self._get_array(*content)
        if tag == "bytes":
            return bytes.fromhex(content)
        if tag == "skops":
            return self._load_estimator(self._get_array(*content).tobytes())
        if tag == "index":
            levels = [_decode_index_level(**level) for level in self.decode(content)]
            return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
        fields = {name: self.decode(item) for name, item in content.items()}
        if self.format_version == 1:
            tag, fields = migration.migrate_format_1(tag, fields)
        return fields if tag == "dict" else RECORD_TYPES[tag](**fields)

    def _get_array(self, pool_name: str, offset: int, shape: list[int]) -> Array:
        return self.pools[pool_name][offset : offset + math.prod(shape)].reshape(shape)

    def _load_estimator(self, content: bytes) -> SkopsObject | None:
        """Load a skops file, or return None once any untrusted type has been encountered."""
        import skops.io

        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(info.file_size for info in archive.infolist()) > len(content):
                raise ValueError("an estimator would decompress to more than its stored size")
        types = skops.io.get_untrusted_types(data=content)
        if self.trusted is not True:
            self.untrusted |= set(types) - {PACKED_TYPE_NAME, *self.trusted}
        try:
            return None if self.untrusted else SkopsObject(_load_skops(content, types))
        except (ImportError, AttributeError) as error:
            raise _UnsupportedFileError(f"an estimator cannot be imported ({error}).") from error


def _load_skops(content: bytes, trusted_types: list[str]) -> Any:
    """Return the estimator in the result of `_dump_estimator`."""
    import skops.io

    estimator = skops.io.loads(content, trusted_types)
    return unpack_pandas(estimator) if PACKED_TYPE_NAME in trusted_types else estimator


def _dump_estimator(estimator: Any) -> bytes:
    """Return `estimator` as a skops file.

    The file is loaded once as a check, because skops saves a lambda but then cannot load it.
    """
    import skops.io

    try:
        try:
            content: bytes = skops.io.dumps(estimator)
        except TypeError:  # which skops raises for a pandas object
            content = skops.io.dumps(pack_pandas(estimator))
        _load_skops(content, skops.io.get_untrusted_types(data=content))
    except Exception as error:
        fix = "Its classes and functions must be importable by name, which a lambda is not."
        raise InputError(f"{estimator!r} cannot be saved ({error}). {fix}") from error
    return content


def _encode_index_level(level: pd.Index) -> dict[str, Any]:
    """Convert one level of a pandas index to the arguments of `_decode_index_level`.

    Objects other than numbers become strings, and a time zone without a name becomes UTC.
    """
    zone = None
    if isinstance(level, pd.DatetimeIndex) and level.tz:
        zone = getattr(level.tz, "key", getattr(level.tz, "zone", "UTC"))  # zoneinfo, or pytz
        level = level.tz_convert(None)
    values: Any = level.to_numpy()
    if values.dtype == object:
        values = tuple(item if isinstance(item, int | float) else str(item) for item in values)
    name = level.name if isinstance(level.name, int | None) else str(level.name)
    return {"values": values, "name": name, "zone": zone}


def _decode_index_level(values: Any, name: str | int | None, zone: str | None) -> pd.Index:
    level: pd.Index = pd.Index(list(values) if isinstance(values, tuple) else values, name=name)
    return pd.DatetimeIndex(level, tz="UTC").tz_convert(zone) if zone else level
