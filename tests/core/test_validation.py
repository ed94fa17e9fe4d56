"""Validation of the options that do not depend on the training table."""

import pandas as pd
import pytest
from helpers import fit_tiny

from autostack import InputError


@pytest.mark.parametrize("name", ["seed", "n_jobs", "time_limit", "gap"])
def test_fit_rejects_bool_for_numeric_option(name):
    frame = pd.DataFrame({"day": range(20), "y": [0, 1] * 10})
    with pytest.raises(InputError, match=f"{name} .*True"):
        fit_tiny(frame, timestamp="day", column_kinds={"day": "number"}, **{name: True})
