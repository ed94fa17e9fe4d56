import pandas as pd
import pytest

from autostack.competition.id_matching import match_rows


@pytest.mark.parametrize(
    ("name", "expected_indices"),
    [
        *((name, [0, 1, 2]) for name in ("width", "humidity", "grid", "amount_paid", "video")),
        *((name, [1, 2, 0]) for name in ("ImageId", "image_id", "imageid", "ID2", "idx")),
    ],
)
def test_row_counter_matches_only_column_named_like_id(name, expected_indices):
    template = pd.DataFrame({"Row": [1, 2, 3], "y": 0})
    test = pd.DataFrame({"x": [0.5, 0.1, 0.7], name: [3, 1, 2]})
    assert match_rows(template, test, ["y"]).test_indices.tolist() == expected_indices
