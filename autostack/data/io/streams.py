"""Files as streams of bytes: decompression and text decoding."""

import bz2
import codecs
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from autostack.data import limits
from autostack.data.strings import LogCallback
from autostack.errors import InputError

CHUNK_BYTES = 1 << 22
# Unrestricted, any detector takes Windows-1252 with few accents for another code page.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_COMPRESSED = (*_OPENERS, ".zip")


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix that precedes any compression suffix."""
    return Path(path.stem if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


@contextmanager
def open_stream(path: Path, mode: Literal["r", "w"] = "r") -> Iterator[IO[bytes]]:
    """Open a binary file, with the compression that its suffix names."""
    if (suffix := path.suffix.lower()) != ".zip":
        with _OPENERS.get(suffix, open)(path, f"{mode}b") as stream:
            yield stream
        return
    with zipfile.ZipFile(path, mode, zipfile.ZIP_DEFLATED) as archive:
        files = [item.filename for item in archive.filelist if not item.is_dir()]
        names = [name for name in files if not Path(name).name.startswith(".")]  # added by macOS
        if mode == "r" and len(names) != 1:
            raise InputError(f"a ZIP archive must contain one table; got {names[:10]}.")
        with archive.open(names[0] if names else path.stem, mode, force_zip64=True) as stream:
            yield stream


def check_text_size(path: Path) -> int:
    """Check the uncompressed size in bounded memory. Return a large file's line count, else 0."""
    limits.check_size(size := path.stat().st_size, limits.UNCOMPRESSED_BYTES)
    line_count = 0
    if path.suffix.lower() in _COMPRESSED or size > limits.VALUES.maximum:
        with open_stream(path) as stream:
            while block := stream.read(CHUNK_BYTES):
                limits.check_size(stream.tell(), limits.UNCOMPRESSED_BYTES)
                line_count += count_newlines(block)
    return line_count


def count_newlines(block: bytes) -> int:
    """Count line feeds, several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def read_blocks(path: Path, encoding: str | None, log: LogCallback) -> Iterator[bytes]:
    """Yield the file's text as UTF-8, in blocks that end with a line terminator."""
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    partial_line, is_last = bytearray(), False
    with open_stream(path) as stream:
        while not is_last:
            is_last = len(block := stream.read(CHUNK_BYTES)) < CHUNK_BYTES
            if not (decoder or block.isascii()):  # ASCII blocks need no decoding
                block += stream.readline(limits.LINE_BYTES.maximum)  # completes the last character
                decoder = codecs.getincrementaldecoder(_detect_encoding(block, log))()
            block = decoder.decode(block, is_last).encode() if decoder else block
            if is_last and (block or partial_line) and not block.endswith(b"\n"):
                block += b"\n"
            if end := block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1:
                lines = b"".join([partial_line, memoryview(block)[:end]])
                yield lines.removeprefix(codecs.BOM_UTF8)
                partial_line.clear()
            partial_line += block[end:]
            if get_format_suffix(path) != ".json":  # a JSON array is often one line
                limits.check_size(len(partial_line), limits.LINE_BYTES)


def _detect_encoding(block: bytes, log: LogCallback) -> str:
    """Return the encoding of a file's first block that is not ASCII."""
    import chardet

    result = chardet.detect(block, max_bytes=len(block), include_encodings=_ENCODINGS)
    if (encoding := result["encoding"]) is None:
        raise InputError("it is not text in a detectable encoding. Set encoding (--encoding).")
    if not encoding.lower().startswith("utf"):
        log(f"Decoded the text as {encoding}. If that is wrong, set encoding (--encoding).")
    return encoding
