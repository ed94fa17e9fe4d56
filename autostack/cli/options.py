"""Flags that several commands share, and their conversion to arguments of the Python API.

Each `parse_*_flags` function declares a group of flags as its parameters, whose help texts document
them. Typer derives a flag's spelling from the parameter name unless the option spells it out.
A recipe is the configuration of a fit: its models, cross-validation and stack layers.
"""

import functools
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zipfile import is_zipfile

import typer

import autostack
from autostack.errors import InputError

Texts = list[str] | None  # the values of a repeatable flag
type Command = Callable[..., None]
# A `type` alias is evaluated lazily, so `--help` does not import `File` and, with it, pandas.
type FileFactory = Callable[[Path], autostack.File]

_RECIPE_HELP = (
    "fast, default, compete, pretrained, deploy, bagging, holdout, a TOML file or a saved "
    "predictor."
)


class TrainingOptions(NamedTuple):
    """The parsed training flags.

    Attributes:
        fit_options: Keyword arguments for `autostack.fit`.
        label_flags: The flags that may differ by label, unparsed, by the keyword of `fit`.
        extra_train: The path of the extra training table, if any.
        input_paths: The files that the flags name, which no output may overwrite.
        scheduler: The address of a Dask scheduler, or None to train on this machine.
    """

    fit_options: dict[str, Any]
    label_flags: dict[str, Texts]
    extra_train: Path | None
    input_paths: list[Path | None]
    scheduler: str | None

    def get_keywords(self, make_file: FileFactory, labels: Sequence[str] = ()) -> dict[str, Any]:
        """Return all keyword arguments for `autostack.fit`, given the values of `--label`."""
        parsed = {key: parse_label_values(texts, labels) for key, texts in self.label_flags.items()}
        return (
            self.fit_options
            | parsed
            | {"extra_train": self.extra_train and make_file(self.extra_train)}
        )


def make_flag(help_text: str, *spellings: str, metavar: str | None = None) -> Any:
    """Create a Typer option that does not print its default, which `help_text` describes.

    Args:
        help_text: The description in `--help`.
        *spellings: Such as `"--output", "-o"`. By default, derived from the parameter name.
        metavar: The placeholder for the value in `--help`.

    Returns:
        The option, for use in `Annotated`.
    """
    return typer.Option(*spellings, help=help_text, metavar=metavar, show_default=False)


make_column_flag = functools.partial(make_flag, metavar="COLUMN")
TrustedTypes = Annotated[Texts, make_flag("Allow this type in a saved estimator.", metavar="TYPE")]


def register_command(app: typer.Typer, name: str) -> Callable[[Command], Command]:
    """Create a decorator that registers a command, with the shared flags that it requests.

    A command requests a group of flags by declaring the parameter `training` or `make_file`. In the
    signature that Typer reads, that parameter is replaced by those of the group's parser function.
    When the command runs, it receives the parser's result as that parameter.

    Args:
        app: The Typer application.
        name: The command's name on the command line.

    Returns:
        The decorator.
    """

    def decorate(command: Command) -> Command:
        declared = signature(command).parameters
        groups = {key: signature(_PARSERS[key]).parameters for key in declared if key in _PARSERS}

        @functools.wraps(command)
        def run_command(**values: Any) -> None:
            for key, flags in groups.items():
                values[key] = _PARSERS[key](**{flag: values.pop(flag) for flag in flags})
            command(**values)

        parameters = [parameter for key, parameter in declared.items() if key not in groups]
        parameters += [flag for flags in groups.values() for flag in flags.values()]
        run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {item.name: item.annotation for item in parameters}
        return app.command(name)(run_command)

    return decorate


def parse_training_flags(
    *,
    time_limit: Annotated[str, make_flag("Seconds, or none. Default: 30 to 600.")] = "auto",
    problem_type: Annotated[Texts, make_flag("binary, multiclass or regression.")] = None,
    positive_class: Annotated[Texts, make_flag("The positive class, if binary.")] = None,
    recipe: Annotated[str | None, make_flag(_RECIPE_HELP)] = None,
    overrides: Annotated[Texts, make_flag("Edit the recipe.", "--set", metavar="KEY=VALUE")] = None,
    weight: Annotated[str | None, make_column_flag("Sample weights.")] = None,
    group: Annotated[str | None, make_column_flag("Group IDs for grouped folds.")] = None,
    timestamp: Annotated[str | None, make_column_flag("Times for time-series splits.")] = None,
    gap: Annotated[str | None, make_flag("Gap in time-series splits: 7D, or a number.")] = None,
    folds: Annotated[str | None, make_column_flag("Predefined fold of each row.")] = None,
    extra_train: Annotated[Path | None, make_flag("Table whose rows only train.")] = None,
    exposure: Annotated[str | None, make_column_flag("The label is proportional to it.")] = None,
    monotone: Annotated[
        Texts, make_flag("1 if increasing, -1 if decreasing.", metavar="COLUMN=SIGN")
    ] = None,
    ignore: Annotated[Texts, make_column_flag("Exclude from the features.")] = None,
    kind: Annotated[Texts, make_flag("Column type: zip=category.", metavar="COLUMN=KIND")] = None,
    seed: Annotated[int, make_flag("Random seed. Default: 0.")] = 0,
    n_jobs: Annotated[int, make_flag("Number of workers. Default: one per core.")] = -1,
    memory_limit: Annotated[str | None, make_flag("Such as 4GB. Default: free memory.")] = None,
    checkpoint: Annotated[Path | None, make_flag("Directory to save and resume progress.")] = None,
    warm_start: Annotated[Path | None, make_flag("Predictor to continue, saved in full.")] = None,
    scheduler: Annotated[str | None, make_flag("Address of a Dask scheduler to train on.")] = None,
    trust: TrustedTypes = None,
    quiet: Annotated[bool, make_flag("Hide progress output.", "--quiet", "-q")] = False,
) -> TrainingOptions:
    """Parse the flags of the commands that train, and load the recipe.

    If `--recipe` names a ZIP archive, it is loaded as a saved predictor, whose recipe is used.
    A predictor of several labels has a recipe for each.

    Returns:
        The keyword arguments for `autostack.fit`, and the options that the command handles itself.

    Raises:
        InputError: `--set`, `--monotone` or `--kind` is malformed, or the recipe is invalid.
    """
    changes = {key: _parse_value(text) for key, text in _parse_pairs("--set", overrides).items()}
    directions = {
        key: _parse_value(text) for key, text in _parse_pairs("--monotone", monotone).items()
    }
    earlier = warm_start and autostack.load(warm_start, trusted=trust or ())
    source: Any = recipe or (_get_search_recipes(earlier) if earlier else "default")
    if recipe and is_zipfile(recipe):
        source = autostack.load(recipe, trusted=trust or ()).recipe
    load_recipe = functools.partial(autostack.Recipe.load, **changes)
    if isinstance(source, dict):
        recipes: object = {label: load_recipe(item) for label, item in source.items()}
    else:
        recipes = load_recipe(source)
    fit_options = {
        "time_limit": None if time_limit.lower() == "none" else _parse_value(time_limit),
        "recipe": recipes,
        "weight": weight,
        "group": group,
        "timestamp": timestamp,
        "gap": gap and _parse_value(gap),
        "folds": folds,
        "exposure": exposure,
        "monotone_constraints": directions or None,
        "ignore": ignore or (),
        "column_kinds": _parse_pairs("--kind", kind),
        "seed": seed,
        "n_jobs": n_jobs,
        "memory_limit": memory_limit,
        "checkpoint": checkpoint,
        "warm_start": earlier,
        "verbose": not quiet,
    }
    label_flags = {"problem_type": problem_type, "positive_class": positive_class}
    input_paths = [Path(recipe) if recipe else None, extra_train]
    return TrainingOptions(fit_options, label_flags, extra_train, input_paths, scheduler)


def _get_search_recipes(predictor: Any) -> object:
    """Return the recipe that a predictor's fit searched; with several labels, a dict of them."""
    from autostack.training.warm_start import load_search_recipe

    if isinstance(predictor, autostack.Predictor):
        return load_search_recipe(predictor)
    recipes = {label: load_search_recipe(predictor[label]) for label in predictor}
    fallback = next(iter(recipes.values())).model_copy(update={"folds": None})
    return dict.fromkeys(predictor.unfitted_labels, fallback) | recipes


def parse_label_values(texts: Texts, labels: Sequence[str]) -> Any:
    """Parse a repeatable flag in which `VALUE` applies to all labels, and `LABEL=VALUE` to one.

    Args:
        texts: The flag's arguments. One whose prefix is not a label, such as `>=50K`, is a value.
        labels: The values of `--label`. With fewer than two, every argument is a value.

    Returns:
        A dict by label if any argument names a label. Otherwise the last value, or None.
    """
    default, values = None, {}
    for text in texts or ():
        name, separator, value = text.partition("=")
        if separator and name in labels and len(labels) > 1:
            values[name] = value
        else:
            default = text
    return dict.fromkeys(labels, default) | values if values else default


def parse_external_flags(texts: Texts) -> dict[str, list[Path] | None]:
    """Parse `NAME=OOF,TEST` into two paths, and `NAME=none` into None, or raise `InputError`."""
    values = _parse_pairs("--external", texts)
    paths = {name: text.split(",") for name, text in values.items() if text != "none"}
    if any(len(pair) != 2 for pair in paths.values()):
        raise InputError(f"--external must have the form NAME=OOF,TEST; got {texts}.")
    return dict.fromkeys(values) | {name: list(map(Path, pair)) for name, pair in paths.items()}


def parse_file_flags(
    *,
    delimiter: Annotated[str | None, make_flag("Field delimiter. Default: detected.")] = None,
    encoding: Annotated[str | None, make_flag("Text encoding, such as cp1252.")] = None,
    decimal: Annotated[str | None, make_flag("Decimal separator: . or ,")] = None,
    header_line: Annotated[int | None, make_flag("Line number of the header, from 1.")] = None,
    sheet: Annotated[str | None, make_flag("Excel sheet to read.")] = None,
    date_order: Annotated[str | None, make_flag("For dates like 01/02/2024: dmy or mdy.")] = None,
    header: Annotated[bool, make_flag("Whether the file has column names. Default: yes.")] = True,
    na_values: Annotated[Texts, make_flag("A missing value.", "--na-value", metavar="TEXT")] = None,
    quoting: Annotated[bool | None, make_flag("Whether quotes enclose fields.")] = None,
) -> FileFactory:
    """Collect the flags for parsing input tables. Each sets the `File` field of the same name.

    Returns:
        A function that maps a path to an `autostack.File` with these parsing options.
    """
    return functools.partial(autostack.File, **locals())


type Parsers = dict[str, Callable[..., object]]
_PARSERS: Parsers = {"training": parse_training_flags, "make_file": parse_file_flags}


@contextmanager
def connect_cluster(scheduler: str | None) -> Iterator[None]:
    """Select joblib's Dask backend inside the `with` block, so that a fit runs on that cluster.

    Args:
        scheduler: The address of the Dask scheduler. None leaves the backend unchanged.

    Raises:
        InputError: Dask is not installed, or the connection fails or times out after 10 seconds.
    """
    if scheduler is None:
        yield
        return
    import joblib

    try:
        from distributed import Client

        client = Client(scheduler, timeout=10)  # type: ignore[no-untyped-call]
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install distributed") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler {scheduler}: {error}") from error
    with client, joblib.parallel_config(backend="dask"):
        yield


def _parse_pairs(flag: str, texts: Texts) -> dict[str, str]:
    """Parse the `NAME=VALUE` arguments of a repeatable flag into a dictionary."""
    if malformed := [text for text in texts or () if "=" not in text]:
        raise InputError(f"{flag} must have the form NAME=VALUE; got {malformed[0]!r}.")
    pairs = (text.split("=", maxsplit=1) for text in texts or ())
    return {name.strip(): value.strip() for name, value in pairs}


def _parse_value(text: str) -> Any:
    """Parse a TOML value whose strings may be unquoted, as in `vote` or `[linear,net]`.

    Quotes are optional because the shell strips them. A list of several items needs no brackets.
    """
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        with suppress(ValueError):
            return float(text)
        items = [item.strip() for item in text.strip("[]").split(",")]
        return items if text.startswith("[") or len(items) > 1 else text
