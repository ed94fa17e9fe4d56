"""Check the manual: run each page's code blocks in order with short fits, and resolve its links."""

import inspect
import math
import re
import shlex
import shutil
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import INSTALLED_FAMILIES, ROOT, fit_tiny, run_python
from typer.testing import CliRunner

import autostack
from autostack.cli.commands import app
from autostack.learners import FAMILIES
from autostack.learners.base import Family
from autostack.metrics.base import Metric
from autostack.training import trainer

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TIME_LIMIT_SECONDS = 0.8
SCHEDULER_PLACEHOLDER = "tcp://SCHEDULER:8786"


def read_code_blocks(page):
    """Return the language and the code of each fenced block in a Markdown file."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def read_anchors(page):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def find_flags(command_line):
    return re.findall(r"--[\w-]+", command_line)


def make_customers(row_count, seed):
    """Return a synthetic churn dataset with the columns that the manual's examples use."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, row_count)
    plan = rng.choice(["basic", "plus", "team"], row_count)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=row_count), "D")
    churn_logit = (45 - age) / 10 + (plan == "basic") + rng.logistic(size=row_count)
    return pd.DataFrame(
        {
            "age": age,
            "plan": plan,
            "zip": [f"0{code}" for code in rng.integers(2130, 2145, row_count)],
            "sold": dates.strftime("%d/%m/%Y"),
            "price": age + 20 * (plan == "team") + rng.integers(30, size=row_count),
            "notes": rng.choice(["", "called twice", "asked for a refund"], row_count),
            "churn": np.where(churn_logit > 0.5, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Create the input files that the manual's examples read."""
    directory = tmp_path_factory.mktemp("inputs")
    for seed, name in enumerate(["train.csv", "test.csv", "new.csv", "customers.csv.gz"]):
        make_customers(300, seed).to_csv(directory / name, index=False)
    make_customers(5, seed=9).drop(columns="churn").to_csv(directory / "leads.csv", index=False)
    fit_tiny(directory / "train.csv", "churn").save(directory / "churn.autostack")

    houses = make_customers(300, seed=5).rename(columns={"price": "SalePrice"}).rename_axis("Id")
    competition_directory = directory / "house-prices"
    competition_directory.mkdir()
    houses[:200].to_csv(competition_directory / "train.csv")
    houses[200:].drop(columns="SalePrice").to_csv(competition_directory / "test.csv")
    houses[200:]["SalePrice"].to_csv(competition_directory / "sample_submission.csv")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    """Run in a copy of the input files, and afterwards unregister any family that a page added."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    built_in_families = set(FAMILIES)
    yield
    for name in FAMILIES.keys() - built_in_families:
        del FAMILIES[name]


@pytest.fixture
def short_fits(monkeypatch):
    """Shorten every finite time limit, and use two folds in the examples that have no limit."""
    resolve_time_limit = trainer._resolve_time_limit
    load_recipe = autostack.Recipe.load

    def resolve_short_time_limit(*args, **kwargs):
        is_timed = math.isfinite(resolve_time_limit(*args, **kwargs))
        return TIME_LIMIT_SECONDS if is_timed else math.inf

    def load_small_recipe(source="default", /, **overrides):
        # The examples that search without a time limit all use the recipe "fast".
        defaults = {"folds": 2} if source == "fast" else {}
        return load_recipe(source, **defaults | overrides)

    monkeypatch.setattr(trainer, "_resolve_time_limit", resolve_short_time_limit)
    monkeypatch.setattr(autostack.Recipe, "load", staticmethod(load_small_recipe))


def check_shell_command(command_line):
    """Run an autostack command. Other tests run the other commands, so only check their form."""
    program, *arguments = shlex.split(command_line, comments=True)
    if program == "autostack":
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    elif arguments[0].startswith("benchmarks/"):  # test_benchmarks.py runs these scripts.
        help_text = run_python(ROOT / arguments[0], "--help").stdout
        assert all(flag in help_text for flag in find_flags(command_line))
    else:  # .ci/run runs the README's install command, and test_install.py runs the examples.
        assert command_line.startswith("python -m venv .venv && .venv/bin/pip install -e")


def run_code_blocks(page, scheduler_address):
    """Run a page's code blocks in order. Its Python blocks share one namespace."""
    namespace = {}
    for language, code in read_code_blocks(page):
        code = code.replace(SCHEDULER_PLACEHOLDER, scheduler_address)
        if "import onnxruntime" in code and not find_spec("onnxruntime"):
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            for command_line in code.splitlines():
                check_shell_command(command_line)
        elif language == "toml":
            if "catboost" in code and "catboost" not in INSTALLED_FAMILIES:
                continue
            Path("recipe.toml").write_text(code)
            autostack.fit("train.csv", "churn", recipe="recipe.toml")
        else:
            assert language in ("text", "mermaid", "js")


@pytest.mark.parametrize("page", list(filter(read_code_blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run_without_error(page, working_directory, short_fits):
    with ExitStack() as stack:
        scheduler_address = ""
        if SCHEDULER_PLACEHOLDER in page.read_text("utf-8"):
            from distributed import LocalCluster

            options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
            cluster = stack.enter_context(LocalCluster(n_workers=1, **options))
            scheduler_address = cluster.scheduler_address
        run_code_blocks(page, scheduler_address)


def test_architecture_examples_define_working_learner_and_metric(working_directory):
    namespace = {}
    for language, code in read_code_blocks(ROOT / "docs/architecture.md"):
        if language == "python":
            exec(code, namespace)
    # Found by type, so that the page is free to name its variables.
    (family,) = (value for value in namespace.values() if isinstance(value, Family))
    (brier_metric,) = (value for value in namespace.values() if isinstance(value, Metric))

    FAMILIES["stepwise"] = family
    recipe = autostack.Recipe.load("fast", families="stepwise")
    predictor = fit_tiny("train.csv", "churn", recipe=recipe)
    predictor.save("stepwise.autostack")
    assert autostack.load("stepwise.autostack").evaluate("test.csv")["roc_auc"] > 0.8

    target, probabilities = predictor._state.oof.get_validated("blend_L1")
    expected = np.mean((probabilities[:, 0] - target.values) ** 2)
    assert brier_metric.compute_score(target, probabilities) == pytest.approx(expected)


@pytest.mark.parametrize("name", autostack.__all__)
def test_public_signatures_can_be_inspected(name):
    public_object = getattr(autostack, name)
    members = [public_object, *(member for _, member in inspect.getmembers(public_object))]
    functions = [
        member for member in members if inspect.isfunction(member) or inspect.ismethod(member)
    ]
    assert functions or public_object is autostack.InputError
    for function in functions:
        # Like help(), this evaluates annotations, which fails if one uses a lazily imported name.
        inspect.signature(function)


def test_reference_page_lists_only_existing_flags():
    (usage,) = (code for _, code in read_code_blocks(ROOT / "docs/reference.md"))
    for command_line in usage.splitlines():
        help_text = CliRunner().invoke(app, [command_line.split()[1], "--help"]).output
        assert all(flag in help_text for flag in find_flags(command_line))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked_path = page.parent / (path or page.name)
        assert linked_path.exists(), path
        if anchor:
            assert anchor in read_anchors(linked_path)
