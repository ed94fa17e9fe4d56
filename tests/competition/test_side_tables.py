"""Finding, joining and leaving out the other tables of a competition directory."""

import logging
import re

import numpy as np
import pandas as pd
import pytest
from helpers import make_tiny_recipe
from typer.testing import CliRunner

import autostack
from autostack import InputError
from autostack.cli.commands import app
from autostack.competition import side_files, submission
from autostack.competition.file_discovery import find_files
from autostack.competition.side_tables import join_side_tables
from autostack.competition.specification import read_spec

ROW_COUNT, TRAINING_COUNT = 400, 300
START = pd.Timestamp("2024-01-01")
FIT_OPTIONS = {"recipe": make_tiny_recipe(), "time_limit": None, "n_jobs": 1, "verbose": False}


def make_rows(**columns):
    """Return training and test rows with an ID, a customer, a store and a random label `y`."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(ROW_COUNT), "x": rng.normal(size=ROW_COUNT)})
    rows["customer_id"] = rng.permutation(ROW_COUNT) + 1000
    rows["store"] = rng.integers(12, size=ROW_COUNT)
    return rows.assign(y=rng.normal(size=ROW_COUNT)).assign(**columns)


def make_dates(count, seed, day_count=60):
    return START + pd.to_timedelta(np.random.default_rng(seed).integers(day_count, size=count), "D")


def make_orders(rows, count=2000):
    rng = np.random.default_rng(1)
    orders = pd.DataFrame(
        {"id": range(count), "customer_id": rng.choice(rows["customer_id"], count)}
    )
    return orders.assign(amount=rng.gamma(2, size=count), channel=rng.choice(["web", "app"], count))


def make_stores():
    return pd.DataFrame({"store": range(12), "area": np.arange(12) ** 2 + 0.5})


def write_files(directory, rows, **tables):
    """Write a competition whose last rows are the test rows, and a CSV file for each table."""
    test = rows[TRAINING_COUNT:].drop(columns="y")
    tables |= {"train": rows[:TRAINING_COUNT], "test": test}
    for name, table in (tables | {"sample_submission": test[["id"]].assign(y=0)}).items():
        table.to_csv(directory / f"{name}.csv", index=False)


def join_tables(directory, rows, option=True, options=None, **tables):
    """Write the files, and join them without a fit. Return all joined rows, and the report."""
    write_files(directory, rows, **tables)
    files, messages = find_files(directory), []
    spec = read_spec(files, None, [], messages.append)
    candidates = side_files.list_side_files(directory, option, list(files.values()))
    joined = join_side_tables(spec, candidates, messages.append, **options or {})
    pd.testing.assert_frame_equal(joined.train[spec.train.columns], spec.train)
    pd.testing.assert_frame_equal(joined.test[spec.test.columns], spec.test)
    pd.testing.assert_frame_equal(joined.join_rows(files["test"]), joined.test)
    assert all(name in "".join(messages) for name in joined.report)
    return pd.concat([joined.train, joined.test], ignore_index=True), joined.report


def assert_values_equal(actual, expected):
    np.testing.assert_allclose(actual.astype(float), pd.Series(expected).astype(float), atol=1e-7)


def write_informative_files(directory):
    """Write a competition whose label depends on `orders.csv` and `stores.csv`."""
    rows, stores = make_rows(), make_stores()
    orders = make_orders(rows)
    totals = rows["customer_id"].map(orders.groupby("customer_id")["amount"].sum()).fillna(0)
    rows["y"] += 2 * rows["x"] + totals / 2 + rows["store"].map(stores["area"]) / 40
    write_files(directory, rows, orders=orders, stores=stores)
    return rows


def test_compete_lowers_error_with_side_tables_and_predicts_joined_rows(tmp_path):
    labels = write_informative_files(tmp_path)["y"][TRAINING_COUNT:].to_numpy()
    joined = autostack.compete(tmp_path, "mae", **FIT_OPTIONS)
    plain = autostack.compete(tmp_path, "mae", side_tables=False, **FIT_OPTIONS)
    joined_error, plain_error = (np.abs(s.table["y"] - labels).mean() for s in (joined, plain))
    assert joined_error < 0.6 * plain_error
    assert plain.joined.report["orders.csv"] == "left out: side_tables does not name it"

    new_rows = joined.joined.join_rows(pd.read_csv(tmp_path / "test.csv")[4::-2])
    assert_values_equal(
        joined.predictors["y"].predict(new_rows).round(3), joined.table["y"][4::-2].round(3)
    )
    with pytest.raises(InputError, match=r"lacks columns .* \['customer_id'\]"):
        joined.joined.join_rows(new_rows.drop(columns="customer_id"))


def test_command_writes_joined_tables_that_its_own_outputs_do_not_change(tmp_path, monkeypatch):
    write_informative_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    command = (
        "compete . --metric mae --recipe fast --set families=linear --set folds=2 --n-jobs 1"
        " --time-limit none --joined-train a.csv --joined-test b.csv --oof c.csv"
    )

    def run_command(flags):
        return CliRunner().invoke(app, f"{command} {flags}".split())

    contents = []
    for _ in range(2):
        result = run_command("-o d.csv")
        assert result.exit_code == 0, result.exception
        contents.append([(tmp_path / name).read_text() for name in ("a.csv", "b.csv")])
    assert contents[0] == contents[1]
    assert "Side table orders.csv: aggregated by customer_id" in result.output
    assert "orders.amount.sum" in pd.read_csv("b.csv")

    assert run_command("-o d.csv --side-table stores.csv:store=store").exit_code == 0
    assert pd.read_csv("b.csv").columns[4:].tolist() == ["stores.area"]
    assert run_command("-o d.csv --no-side-tables").exit_code == 0
    assert pd.read_csv("b.csv").shape[1] == 4
    assert "one of this command's inputs" in str(run_command("-o orders.csv").exception)


def test_slow_join_extends_time_limit_with_warning(tmp_path, monkeypatch, caplog):
    def join_slowly(spec, candidates, log, **options):
        log.__self__.start_time -= 20  # the elapsed time of `Progress`
        return join_side_tables(spec, candidates, log, **options)

    write_informative_files(tmp_path)
    monkeypatch.setattr(submission, "join_side_tables", join_slowly)
    with caplog.at_level(logging.INFO, "autostack"):
        result = autostack.compete(tmp_path, "mae", **FIT_OPTIONS | {"time_limit": 4})
    assert "time_limit=4 is exceeded by" in caplog.text
    assert 1 < float(re.search(r"with a limit of (\S+) s", caplog.text)[1]) <= 2
    assert "orders.count" in result.predictors["y"].schema.needed


@pytest.mark.parametrize("seed", range(8))
def test_summaries_equal_those_of_each_rows_earlier_events(seed, tmp_path):
    rng = np.random.default_rng(seed)
    customer_count, event_count = rng.integers(15, 300), rng.integers(600, 1500)

    def drop_some(values):
        return pd.Series(values).mask(rng.random(len(values)) < 0.05)

    rows = make_rows(
        customer_id=drop_some(rng.integers(customer_count, size=ROW_COUNT)),
        date=drop_some(make_dates(ROW_COUNT, seed, 400)),
    )
    events = pd.DataFrame(
        {
            "customer_id": drop_some(rng.integers(customer_count + 5, size=event_count)),
            "date": drop_some(make_dates(event_count, seed + 100, 400)),
            "amount": drop_some(rng.normal(1e6, size=event_count)),
            "kind": drop_some(rng.choice(list("abc"), event_count)),
        }
    )
    has_cutoff = bool(seed % 2)
    joined, _ = join_tables(tmp_path, rows, options={"future_rows": not has_cutoff}, events=events)
    for index in rng.choice(ROW_COUNT, 40):
        row = rows.iloc[index]
        matched = events[events["customer_id"] == row["customer_id"]].sort_values(
            "date", kind="stable"
        )
        matched = matched[matched["date"] < row["date"]] if has_cutoff else matched
        amounts, kinds = matched["amount"].dropna(), matched["kind"].dropna()
        expected = {f"amount.{name}": amounts.agg(name) for name in ("mean", "sum", "min", "max")}
        expected |= {"count": len(matched), "amount.std": amounts.std(ddof=0)}
        expected |= {"kind.distinct": kinds.nunique(), "kind=a": (kinds == "a").mean()}
        if has_cutoff:
            days = (
                (row["date"] - matched["date"]).dt.days if len(matched) else pd.Series(dtype=float)
            )
            expected |= {"date.since_last": days.min(), "date.since_first": days.max()}
            expected["amount.last"] = amounts.iloc[-1] if len(amounts) else np.nan
        else:
            assert str(joined["events.date.max"][index]) == str(matched["date"].max())
        actual = joined.loc[index, [f"events.{name}" for name in expected]]
        assert_values_equal(actual, expected)


def test_cutoff_excludes_same_day_events_without_time_of_day(tmp_path):
    rows = make_rows(seen=START + pd.Timedelta("5D 10h"), birth_date=make_dates(ROW_COUNT, 0))
    days = pd.DataFrame({"day": START + pd.to_timedelta([4, 5, 6], "D")})
    visits = rows[["customer_id"]].merge(days, how="cross").assign(opened=START)
    visits["returned"] = visits["day"] + pd.Timedelta("9D")
    joined, report = join_tables(tmp_path, rows, visits=visits)
    assert set(joined["visits.count"]) == {1}
    assert "where its day is before seen" in report["visits.csv"]
    assert not joined.columns.str.contains("returned").any()


@pytest.mark.parametrize(("name", "options"), [("year", {}), ("step", {"timestamp": "step"})])
def test_cutoff_applies_to_numeric_time(name, options, tmp_path):
    rows = make_rows(**{name: 2000 + np.arange(ROW_COUNT) % 5})
    awards = pd.concat([rows[["customer_id"]].assign(**{name: year}) for year in (1999, 2003)])
    joined, _ = join_tables(tmp_path, rows, options=options, awards=awards)
    assert_values_equal(joined["awards.count"], 1 + (rows[name] > 2003))


def test_cutoff_uses_timestamp_of_recipe(tmp_path):
    rows = make_rows(step=np.arange(ROW_COUNT) % 10)
    awards = pd.concat([rows[["customer_id"]].assign(step=step) for step in (-1, 5)])
    write_files(tmp_path, rows, awards=awards)
    recipe = make_tiny_recipe(**{"keywords.timestamp": "step"})
    joined = autostack.compete(tmp_path, "mae", **FIT_OPTIONS | {"recipe": recipe}).joined
    assert_values_equal(joined.train["awards.count"], 1 + (rows["step"][:TRAINING_COUNT] > 5))


def test_continuation_joins_with_date_format_of_first_fit(tmp_path):
    rows = make_rows(seen=make_dates(ROW_COUNT, 0, 12).strftime("%d/%m/%Y"))
    write_files(tmp_path, rows, orders=make_orders(rows).assign(day=make_dates(2000, 2, 12)))
    kinds = {"seen": "date:%d/%m/%Y"}
    first = autostack.compete(tmp_path, "mae", column_kinds=kinds, **FIT_OPTIONS)
    second = autostack.compete(tmp_path, "mae", warm_start=first, **FIT_OPTIONS)
    assert "where its day is before seen" in second.joined.report["orders.csv"]
    pd.testing.assert_frame_equal(second.joined.train, first.joined.train)


@pytest.mark.parametrize(("name", "is_joined"), [("date", False), ("signup_date", True)])
def test_only_later_events_are_left_out_unless_date_is_entity_origin(name, is_joined, tmp_path):
    rows = make_rows(**{name: make_dates(ROW_COUNT, 0)})
    orders = make_orders(rows).assign(day=make_dates(2000, 1) + pd.Timedelta("100D"))
    joined, report = join_tables(tmp_path, rows, orders=orders)
    assert ("orders.count" in joined) == is_joined
    assert ("without a time cutoff" if is_joined else "future_rows") in report["orders.csv"]


def test_composite_key_spans_chain_and_file_formats(tmp_path):
    rows = make_rows(date=make_dates(ROW_COUNT, 0))
    stores = make_stores().assign(city=list("ABC") * 4)
    weather = pd.MultiIndex.from_product([list("ABC"), pd.date_range(START, periods=60)])
    weather = weather.to_frame(index=False, name=["City", "date"]).assign(rain=np.arange(180) / 8)
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "index": False}
    weather.to_csv(tmp_path / "daily.csv", **options)
    joined, _ = join_tables(tmp_path, rows, stores=stores.rename(columns={"store": "id"}))
    expected = rows.merge(stores, how="left").merge(weather.rename(columns=str.lower), how="left")
    assert_values_equal(joined["daily.rain"], expected["rain"])
    assert_values_equal(joined["stores.area"], expected["area"])


def test_children_of_aggregated_table_are_joined_unless_they_leak(tmp_path):
    rows = make_rows()
    orders = make_orders(rows).assign(product_id=np.arange(2000) % 30)
    products = pd.DataFrame({"id": range(30), "mass": np.arange(30) + 0.5})
    items = pd.DataFrame({"order_id": np.arange(5000) % 2000, "units": np.arange(5000) % 7})
    joined, _ = join_tables(tmp_path, rows, orders=orders, products=products, items=items)
    customers = orders["customer_id"]
    units = items.groupby(items["order_id"].map(customers))["units"].sum()
    masses = (orders["product_id"] + 0.5).groupby(customers).max()
    assert_values_equal(
        joined["orders.items.units.sum.sum"], rows["customer_id"].map(units).fillna(0)
    )
    assert_values_equal(joined["orders.products.mass.max"], rows["customer_id"].map(masses))

    labels = items["order_id"].map(customers).map(rows.set_index("customer_id")["y"])
    joined, report = join_tables(tmp_path, rows, items=items.assign(units=labels))
    assert "reveals the target 'y'" in report["items.csv"]
    assert "orders.count" in joined
    assert not joined.columns.str.contains("items").any()


def test_dated_child_of_aggregated_table_is_left_out_if_rows_have_time(tmp_path):
    rows = make_rows(date=make_dates(ROW_COUNT, 0))
    payments = pd.DataFrame({"order_id": np.arange(5000) % 2000, "paid": make_dates(5000, 1)})
    joined, report = join_tables(tmp_path, rows, orders=make_orders(rows), payments=payments)
    assert "no time cutoff can be applied" in report["payments.csv"]
    assert "orders.count" in joined


@pytest.mark.parametrize(
    ("format_key", "side_keys"),
    [
        (lambda key: 2**62 + key, 2**62 + np.arange(12)),
        (lambda key: 2**63 + key, 2**63 + np.arange(12, dtype=np.uint64)),
        (float, np.arange(12)),
        (int, np.arange(12, dtype=float)),
        (int, [*map(str, range(12)), "A1", "007"]),
        ("{:03}".format, [*map("{:03}".format, range(12)), "7"]),
        (" s{} ".format, pd.Categorical([f"s{key}" for key in range(12)])),
    ],
)
def test_keys_of_csv_and_parquet_match_exactly(format_key, side_keys, tmp_path):
    rows = make_rows()
    stores = pd.DataFrame({"store": side_keys, "serial": 2**60 + np.arange(len(side_keys))})
    stores[1:].to_parquet(tmp_path / "stores.parquet", index=False)
    keys = pd.Series([format_key(key) for key in rows["store"].tolist()], dtype=object)
    joined, _ = join_tables(tmp_path, rows.assign(store=keys))
    expected = [2**60 + key if key else 0 for key in rows["store"].tolist()]
    assert joined["stores.serial"].fillna(0).tolist() == expected


def test_key_with_leading_zeros_does_not_match_integer(tmp_path):
    rows = make_rows()
    rows["store"] = rows["store"].map("{:03}".format)
    _, report = join_tables(tmp_path, rows, stores=make_stores())
    assert "shares no key" in report["stores.csv"]


def test_differently_named_keys_are_found_by_value(tmp_path):
    teams = pd.DataFrame({"code": [f"T{index}" for index in range(12)], "rating": range(12)})
    rows = make_rows().eval("away = 11 - store")
    named = rows.assign(home="T" + rows["store"].astype(str), away="T" + rows["away"].astype(str))
    joined, _ = join_tables(tmp_path, named, teams=teams)
    assert_values_equal(joined["teams.home.rating"], rows["store"])
    assert_values_equal(joined["teams.away.rating"], rows["away"])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"id": range(5000)}),
        pd.DataFrame({"id": range(50)}),
        pd.DataFrame({"value": range(50)}),
        pd.DataFrame({"color": ["red", "blue"] * 50}),
        pd.DataFrame({"date": make_dates(900, 1)}),
        pd.DataFrame({"date": make_dates(30, 1), "customer_id": range(30)}),
    ],
)
def test_coincidental_column_name_is_no_key(table, tmp_path):
    rows = make_rows(value=np.arange(ROW_COUNT) % 50, date=make_dates(ROW_COUNT, 0), color="red")
    _, report = join_tables(tmp_path, rows, other=table.assign(size=np.arange(len(table)) / 7))
    assert "left out: it shares no key" in report["other.csv"]


def test_joined_names_do_not_collide_and_repeated_row_stays_many_to_one(tmp_path):
    rows = make_rows(**{"stores.area": 1.5})
    stores = make_stores().assign(x=np.arange(12) * 2)
    joined, _ = join_tables(tmp_path, rows, stores=pd.concat([stores, stores[:1]]))
    assert_values_equal(joined["stores.area_"], rows["store"] ** 2 + 0.5)
    assert_values_equal(joined["stores.x"], rows["store"] * 2)


def test_training_and_test_halves_of_side_table_are_concatenated(tmp_path):
    rows = make_rows()
    identity = rows[["id"]].assign(device=rows["id"] % 7)
    write_files(tmp_path, rows, train_identity=identity[:TRAINING_COUNT])
    joined, _ = join_tables(tmp_path, rows, test_identity=identity[TRAINING_COUNT:])
    assert_values_equal(joined["identity.device"], identity["device"])


def test_halves_that_number_their_rows_separately_are_not_mixed(tmp_path):
    rows = make_rows(customer_id=np.arange(ROW_COUNT) % TRAINING_COUNT)
    visits = rows[["customer_id"]].assign(pages=rows["id"])
    halves = {"train_visits": visits[:TRAINING_COUNT], "test_visits": visits[TRAINING_COUNT:]}
    _, report = join_tables(tmp_path, rows, **halves)
    assert "different rows" in report["train_visits.csv + test_visits.csv"]


def copy_column(rows, values):
    return rows[["customer_id"]].assign(info=values)


LEAKY_TABLES = {
    "target column": (lambda rows: rows[["id", "y"]], "has the target column"),
    "copy": (lambda rows: copy_column(rows, rows["y"]), "reveals"),
    "transformed copy": (lambda rows: copy_column(rows, np.exp(-rows["y"])), "reveals"),
    "partial copy": (lambda rows: copy_column(rows, rows["y"][::3]), "reveals"),
    "transformed subset": (lambda rows: copy_column(rows, rows["y"] ** 3)[::3], "reveals"),
    "copy among other rows": (lambda rows: rows[["store"]].assign(info=rows["y"]), "reveals"),
    "summands": (
        lambda rows: copy_column(rows, rows["y"] - rows["x"]).assign(rest=rows["x"]),
        "linear function",
    ),
    "training keys": (lambda rows: copy_column(rows, 1.5)[:TRAINING_COUNT], "only training"),
    "test keys": (lambda rows: copy_column(rows, rows["y"])[TRAINING_COUNT:], "only test"),
    "test rows of shared key": (
        lambda rows: rows[["id", "store"]].assign(info=rows["y"])[TRAINING_COUNT:],
        "only test",
    ),
    "test values": (lambda rows: copy_column(rows, rows["y"][TRAINING_COUNT:]), "no usable column"),
    "training columns": (lambda rows: rows[::2], "extra_train"),
    "renamed label": (lambda rows: rows.rename(columns={"y": "outcome"}), "extra_train"),
}


@pytest.mark.parametrize("case", LEAKY_TABLES)
def test_table_that_reveals_label_is_never_joined(case, tmp_path):
    make_table, expected_reason = LEAKY_TABLES[case]
    rows = make_rows()
    joined, report = join_tables(tmp_path, rows, other=make_table(rows))
    assert expected_reason in report["other.csv"]
    assert joined.columns.equals(rows.columns)
    with pytest.raises(InputError, match=f"Cannot join .*other.csv.*{expected_reason}"):
        join_tables(tmp_path, rows, ["other.csv"])


@pytest.mark.parametrize("case", ["recoded", "presence", "rare class", "errors", "summary"])
def test_table_that_reveals_class_is_left_out(case, tmp_path):
    rows = make_rows()
    rows["y"] = rows["y"] > (2.2 if case == "rare class" else 0)
    is_outdated = rows["y"] ^ (rows["id"] % 40 == 1)  # the label, with 2.5% errors
    tables = {
        "recoded": copy_column(rows, np.where(rows["y"], "closed", "open")),
        "presence": copy_column(rows, rows["x"] + 1)[rows["y"]],
        "rare class": copy_column(rows, rows["y"]),
        "errors": copy_column(rows, np.where(is_outdated, "closed", "open")),
        "summary": pd.concat([copy_column(rows, is_outdated * rows["id"]), copy_column(rows, 0)]),
    }
    assert "reveals the target" in join_tables(tmp_path, rows, other=tables[case])[1]["other.csv"]


def test_strong_but_imperfect_predictor_of_class_is_joined(tmp_path):
    rows = make_rows()
    scores = copy_column(rows, rows["y"] + rows["x"] / 2)
    joined, _ = join_tables(tmp_path, rows.assign(y=rows["y"] > 0), scores=scores)
    assert_values_equal(joined["scores.info"], scores["info"])


def test_mean_training_label_per_key_is_left_out(tmp_path):
    rows = make_rows(customer_id=np.arange(ROW_COUNT) % 100)
    means = rows[:TRAINING_COUNT].groupby("customer_id", as_index=False).agg(info=("y", "mean"))
    assert "mean per key" in join_tables(tmp_path, rows, other=means.round(3))[1]["other.csv"]


def test_unusable_files_are_reported_and_size_limit_yields_to_request(tmp_path, monkeypatch):
    monkeypatch.setattr(side_files, "_MAX_FILE_BYTES", 20_000)
    (tmp_path / "broken.parquet").write_bytes(b"not parquet")
    (tmp_path / "notes.txt").write_text("description")
    rows = make_rows()
    tables = {"orders": make_orders(rows), "solution": make_stores(), "empty": make_stores()[:0]}
    _, report = join_tables(tmp_path, rows, **tables)
    expected_reasons = {
        "broken.parquet": "Cannot read",
        "empty.csv": "no rows",
        "notes.txt": "not a table file",
        "orders.csv": "larger than",
        "solution.csv": "a submission or a solution",
    }
    assert report.keys() == expected_reasons.keys()
    assert all(reason in report[name] for name, reason in expected_reasons.items())
    assert "orders.count" in join_tables(tmp_path, rows, "orders.csv")[0]


def test_explicit_key_joins_differently_named_columns(tmp_path):
    rows, shops = make_rows(), make_stores().rename(columns={"store": "number"})
    joined, _ = join_tables(tmp_path, rows, {"shops.csv": {"store": "number"}}, shops=shops)
    assert_values_equal(joined["shops.area"], rows["store"] ** 2 + 0.5)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        (3, "side_tables must be"),
        ([make_stores()], "side_tables must be"),
        ({"stores.csv": []}, "A key in side_tables must be"),
        (["absent.csv"], "Cannot read"),
        ({"stores.csv": "stor"}, "stores.csv.*no key column 'stor'"),
        ({"stores.csv": {"shop": "store"}}, "stores.csv.*no key column 'shop'"),
        ({"stores.csv": {"customer_id": "store"}}, "no value of the key"),
    ],
)
def test_invalid_side_tables_option_is_rejected(option, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        join_tables(tmp_path, make_rows(), option, stores=make_stores())


@pytest.mark.parametrize(("level_count", "expected_count"), [(27, 27), (40, 32)])
def test_frequent_values_get_a_fraction_and_omitted_ones_are_logged(
    level_count, expected_count, tmp_path
):
    rows = make_rows()
    orders = make_orders(rows).assign(item=[f"item {n % level_count}" for n in range(2000)])
    joined, report = join_tables(tmp_path, rows, orders=orders)
    assert joined.filter(like="orders.item=").shape[1] == expected_count
    notes = re.findall(r"fractions for (\d+) of the (\d+) values of (\w+)", report["orders.csv"])
    assert notes == ([] if level_count == expected_count else [("32", "40", "item")])


def test_table_that_is_aggregated_twice_gets_fewer_fractions(tmp_path):
    rows = make_rows()
    items = pd.DataFrame({"order_id": np.arange(5000) % 2000})
    items["color"] = [f"color {n % 27}" for n in range(5000)]
    _, report = join_tables(tmp_path, rows, orders=make_orders(rows), items=items)
    assert "fractions for 8 of the 27 values of color" in report["items.csv"]
