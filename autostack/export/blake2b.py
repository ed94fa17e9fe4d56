"""The BLAKE2b hash (RFC 7693) in a graph, which recognizes the rare categories of a predictor."""

from math import isqrt

import numpy as np

from autostack.export.graph import Tensor, concatenate

_BLOCK_BYTES = 128
_ROUND_COUNT = 12
# The first 64 fractional bits of the square roots of the first primes.
_INITIAL_WORDS = np.array([isqrt(p << 128) % 2**64 for p in (2, 3, 5, 7, 11, 13, 17, 19)], "u8")
_PARAMETER_WORDS = np.array([0x01010008, 0, 0, 0, 0, 0, 0, 0], "u8")  # no key, an 8-byte digest
_PERMUTATIONS = (  # of the 16 message words in each round, one hexadecimal digit per word
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d "
    "2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"
)
_SCHEDULE = np.array([[int(digit, 16) for digit in row] for row in _PERMUTATIONS.split()])


def hash_bytes(data: Tensor) -> Tensor:
    """Compute the digest of `strings.hash_text`.

    Args:
        data: The bytes of each text, followed by -1. Shape (texts, width), int64.

    Returns:
        Each 8-byte digest as a little-endian integer. Shape (texts,), uint64.
    """
    graph = data.graph
    lengths = (data >= 0).count_nonzero().reshape(1, -1)
    last_indices = (lengths - 1).maximum(0) / _BLOCK_BYTES
    block_count = last_indices.apply("ReduceMax", keepdims=0) + 1
    padded = data.maximum(0).apply("Pad", [0, 0, 0, _BLOCK_BYTES]).cast(np.uint64)
    byte_weights = 256 ** np.arange(8, dtype=np.uint64)[:, None]

    def compress_block(index: Tensor, state: Tensor) -> list[Tensor]:
        block = padded.take(index * _BLOCK_BYTES + np.arange(_BLOCK_BYTES), axis=1)
        words = (block.reshape(-1, 8) @ byte_weights).reshape(-1, 16).apply("Transpose")
        byte_counts = lengths.minimum((index + 1) * _BLOCK_BYTES).cast(np.uint64)
        final_flags = last_indices.equals(index).cast(np.uint64) * (2**64 - 1)
        zeros = byte_counts ^ byte_counts
        counters = concatenate([*[zeros] * 4, byte_counts, zeros, final_flags, zeros], axis=0)
        halves = state, counters ^ _INITIAL_WORDS[:, None]
        rows = [half.take(np.arange(4) + start) for half in halves for start in (0, 4)]
        a, b, c, d = graph.add_loop(lambda *inputs: _mix_round(words, *inputs), rows, _ROUND_COUNT)
        is_active = (last_indices >= index).cast(np.uint64)
        return [state ^ (concatenate([a ^ c, b ^ d], axis=0) * is_active)]

    initial = data.repeat_per_row(_INITIAL_WORDS ^ _PARAMETER_WORDS, np.uint64).apply("Transpose")
    return graph.add_loop(compress_block, [initial], block_count)[0].take(0)


def _mix_round(words: Tensor, round_index: Tensor, *rows: Tensor) -> list[Tensor]:
    """Mix the columns and then the diagonals of the 4 x 4 state. Each row has shape (4, texts)."""
    a, b, c, d = rows
    words = words.take((round_index % len(_SCHEDULE)).look_up(_SCHEDULE))
    for start, direction in ((0, 1), (8, -1)):
        for offset, (first_bits, second_bits) in enumerate([(32, 24), (16, 63)]):
            a = a + b + words.take(start + offset + 2 * np.arange(4))
            d = _rotate_right(d ^ a, first_bits)
            c = c + d
            b = _rotate_right(b ^ c, second_bits)
        # These shifts turn the diagonals into columns, and then back.
        shifts = enumerate((b, c, d), start=1)
        b, c, d = (row.take((np.arange(4) + direction * shift) % 4) for shift, row in shifts)
    return [a, b, c, d]


def _rotate_right(words: Tensor, bit_count: int) -> Tensor:
    return (words >> bit_count) ^ (words << (64 - bit_count))
