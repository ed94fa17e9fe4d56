"""The integer codes that models and encoders pass to Numba kernels. Saved files contain them.

Numba compiles a constant into a kernel, and refreshes its cache only when the kernel's own file
changes. A constant that a kernel imports must therefore keep its value.

Attributes:
    MISSING_GOES_LEFT: The bit of a tree split's flags that sends missing values to the left child.
    IS_CATEGORICAL_SPLIT: The bit of a tree split's flags that marks a split on a set of categories.
    MAX_CATEGORY_COUNT: The number of categories that a categorical split can distinguish. Rarer
        categories are treated as missing values.
    SLOTS_PER_KEY: The size of a hash table per key, which makes collisions rare. It is not saved.
    GOLDEN_RATIO_MULTIPLIER: 2**64 divided by the golden ratio, for Fibonacci hashing.
    MURMUR_MULTIPLIERS: Those of MurmurHash3, with which `column_hasher` mixes bits.
    SCALED: The dense encoding that centers, scales and softly clips a number.
    PIECEWISE_LINEAR: The dense encoding that rises linearly from -0.5 to 0.5 across one bin.
    INDICATOR: The dense encoding that is 1 for one category, or for missing values, and else 0.
    ADD, SUBTRACT, MULTIPLY, DIVIDE: The operations of arithmetic features.
"""

import numpy as np

MISSING_GOES_LEFT = 1
IS_CATEGORICAL_SPLIT = 2
MAX_CATEGORY_COUNT = 256
SLOTS_PER_KEY = 4
GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
MURMUR_MULTIPLIERS = (np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35))

SCALED, PIECEWISE_LINEAR, INDICATOR = range(3)
ADD, SUBTRACT, MULTIPLY, DIVIDE = range(4)
