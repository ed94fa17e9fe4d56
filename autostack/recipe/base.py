"""`Recipe`, the top-level table of a stack's configuration."""

import json
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, field_validator, model_validator

from autostack.core.model_files import DIRECTORY_VARIABLE, REFERENCE_PATTERN
from autostack.core.validation import is_integer
from autostack.errors import InputError
from autostack.features.base import MIN_ROW_COUNT
from autostack.features.text_embedding import DEFAULT_MODEL
from autostack.learners import FAMILIES, USER_FAMILIES
from autostack.learners.sklearn_adapter import clone_estimator
from autostack.recipe.sections import (
    UNPIN_HINT,
    Count,
    FamilyName,
    FitKeywords,
    LayerConfig,
    ModelConfig,
    Section,
    TrialCount,
    convert_distribution,
    format_error,
)
from autostack.recipe.tables import expand_dotted_key, merge_tables, read_recipe_file

type SearchSpace = Mapping[str, Any] | None  # distributions or choices, by parameter name

_MIN_ESTIMATOR_TRIALS = 10
_INDEX_KEY = "$estimator"  # in JSON, marks an index into a separate list of estimators


class Recipe(Section):
    """The configuration of a stack. Create one with a call such as `Recipe.load("fast", folds=5)`.

    docs/recipes.md describes every key, including those of layers and model configs.

    Attributes:
        resampling: How rows are split into training and validation rows.
        folds: Number of folds, bootstrap samples or time-series splits. None chooses it from the
            time limit and the size of the data.
        repeats: Maximum number of cross-validation repeats.
        combine: How a bag combines its fold models: by averaging, or by voting for a class.
        layers: Number of layers.
        skip_connection: Whether layers above the first also receive the original features.
        group_similar_rows: Whether duplicate rows stay within one fold, and so do rows that share
            an automatically detected ID, such as a patient's.
        keep_single_rows: Whether categories, encodings and leaves may come from one training row,
            whose label the saved file then reveals.
        text_embeddings: The text columns that get pretrained embeddings: all (True), none (False),
            those in a list, or "auto" for those in which they lower the validation loss, provided
            that the `text` extra and the model are available.
        text_model: The name of the model2vec model, optionally followed by `@revision`.
        families: If set, every layer uses exactly these families, plus any added estimators.
        trials: If set, overrides every layer's number of Optuna trials.
        members: If set, a bag of blend weight w retains `ceil(members * w)` of its fold models.
        deploy: Whether the fit ends by distilling the stack, in a part of its time limit.
        threshold: If set, the decision threshold of a binary label, which is then not tuned. A
            predictor's recipe has it if `Predictor.threshold` was assigned.
        columns: In a predictor's recipe, the kind of each input column that the predictor needs,
            or "" if it is unknown. A fit warns if it needs other columns or infers other kinds.
        na_values: The values that denote a missing value, unless the training file specifies any.
        has_named_class: Whether the recorded fit was given its positive class, or inferred it.
        keywords: Defaults for keywords of `autostack.fit`.
        layer: Layer configs by layer number, from 1. A layer that is absent repeats the nearest
            lower one.
    """

    resampling: Literal["kfold", "bootstrap", "holdout"] = "kfold"
    folds: Annotated[int, Field(ge=2, le=1000, strict=True)] | None = None
    repeats: Annotated[Count, Field(le=100)] = 1
    combine: Literal["average", "vote"] = "average"
    layers: Annotated[Count, Field(le=100)] = 1
    skip_connection: bool = True
    group_similar_rows: bool = True
    keep_single_rows: bool = False
    text_embeddings: Literal["auto"] | bool | tuple[str, ...] = "auto"
    text_model: str = DEFAULT_MODEL
    families: Annotated[tuple[FamilyName, ...], Field(min_length=1)] | None = None
    trials: TrialCount | None = None
    members: Count | None = None
    deploy: bool = False
    threshold: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    na_values: tuple[str, ...] = ()
    has_named_class: bool = False
    keywords: FitKeywords = FitKeywords()
    layer: dict[Annotated[int, Field(ge=1)], LayerConfig]

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Unpickle, which runs no validator, and convert an earlier release's `columns`."""
        super().__setstate__(state)
        vars(self)["columns"] = self._convert_column_names(self.columns)

    @field_validator("families", mode="before")
    @classmethod
    def _wrap_single_family(cls, families: Any) -> Any:
        return [families] if isinstance(families, str) else families

    @field_validator("deploy", mode="before")
    @classmethod
    def _convert_model_count(cls, value: Any) -> Any:
        """Accept the model count, or None, that a recipe of format 1 has."""
        return bool(value) if value is None or is_integer(value) else value

    @field_validator("columns", mode="before")
    @classmethod
    def _convert_column_names(cls, value: Any) -> Any:
        """Accept the list of names that a recipe of format 1 has."""
        return dict.fromkeys(map(str, value), "") if isinstance(value, list | tuple) else value

    @field_validator("text_embeddings", mode="before")
    @classmethod
    def _validate_text_embeddings(cls, value: Any) -> Any:
        if not (isinstance(value, bool | list | tuple) or value == "auto"):
            raise ValueError(f"must be 'auto', true, false or a list of columns; got {value!r}")
        return value

    @field_validator("text_model")
    @classmethod
    def _validate_text_model(cls, reference: str) -> str:
        if not re.fullmatch(REFERENCE_PATTERN, reference):
            raise ValueError(
                f"must be a name such as 'owner/model' or 'owner/model@revision'; got {reference!r}"
                f". For a local model, set {DIRECTORY_VARIABLE} to its parent directory"
            )
        return reference

    @field_validator("layer", mode="before")
    @classmethod
    def _inherit_lower_layers(cls, layers: Any) -> Any:
        """Treat a layer table without a portfolio as overrides of the nearest lower layer."""
        if not (isinstance(layers, dict) and all(str(number).isdecimal() for number in layers)):
            return layers  # pydantic reports the error
        resolved = {number: layers[number] for number in sorted(layers, key=int)}
        lower_layer: dict[str, Any] = {}
        for number, layer in resolved.items():
            if isinstance(layer, dict):
                lower_layer = layer if "portfolio" in layer else merge_tables(lower_layer, layer)
                resolved[number] = lower_layer
        return resolved

    @model_validator(mode="after")
    def _validate_field_combinations(self) -> Self:
        if 1 not in self.layer:
            raise ValueError("layer.1 is missing; define it, or extend a recipe that does")
        if "blend" in (self.layer[1].weights or ()):
            raise ValueError("layer.1.weights.blend: layer 1 has no lower blend; remove this key")
        for name, config in self.layer[1].portfolio.items():
            if config.start == "blend":
                raise ValueError(f"layer.1.portfolio.{name}.start: 'blend' needs a lower layer")
        if (self.families or self.trials) and any(layer.weights for layer in self.layer.values()):
            raise ValueError(f"families and trials cannot change fixed weights. {UNPIN_HINT}")
        return self

    @property
    def is_pinned(self) -> bool:
        """Whether every layer has fixed blend weights, as in a fitted predictor's recipe."""
        return all(self.get_layer_config(number).weights for number in range(1, self.layers + 1))

    @property
    def min_row_count(self) -> int:
        """The minimum training row count of a category, an encoding or a leaf."""
        return 1 if self.keep_single_rows else MIN_ROW_COUNT

    @property
    def has_estimator(self) -> bool:
        """Whether any layer has a user's scikit-learn estimator."""
        configs = (config for layer in self.layer.values() for config in layer.portfolio.values())
        return any(config.family == "estimator" for config in configs)

    @classmethod
    def load(cls, source: RecipeSource = "default", /, **changes: Any) -> Recipe:
        """Load a recipe and override some of its keys.

        Args:
            source: The name of a built-in recipe, the path of a TOML file, or a `Recipe`.
            **changes: New values by key. A dotted key such as `"layer.2.trials"` sets a nested
                value, and a dict is merged key by key.

        Returns:
            A new, validated recipe.

        Raises:
            InputError: If `source` cannot be read, or a key or value is invalid.
        """
        if isinstance(source, Recipe):
            table = merge_tables({}, source.model_dump())  # converts the layer numbers to strings
        else:
            table = read_recipe_file(source)
        for key, value in changes.items():
            table = merge_tables(table, expand_dotted_key(key, value))
        return cls.from_table(table)

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> Recipe:
        """Validate nested dicts as a recipe, and raise `InputError` for the first problem."""
        try:
            return cls.model_validate(table)
        except pydantic.ValidationError as error:
            raise InputError(f"Invalid recipe: {format_error(error)}") from None

    def with_estimator(
        self, estimator: Any, space: SearchSpace = None, *, layer: int = 1, name: str | None = None
    ) -> Recipe:
        """Add a scikit-learn estimator as the first model of a layer's portfolio.

        Args:
            estimator: A classifier or regressor instance. The recipe stores an unfitted clone.
            space: Maps the estimator's parameter names to Optuna distributions without a step, or
                to lists of choices. With a space, the layer gets at least 10 trials, unless
                `Recipe.trials` overrides that.
            layer: The layer number, from 1. If that layer is pinned, it is unpinned.
            name: The model's name in the portfolio. The default is the class name in lower case.

        Returns:
            A new recipe; this one is unchanged.

        Raises:
            InputError: If `estimator` is not an estimator instance, `layer` does not exist, `name`
                is already used in that layer, or `space` is invalid.
        """
        if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
            raise InputError(f"estimator must be a scikit-learn instance; got {estimator!r}.")
        settings = {"estimator": clone_estimator(estimator)}  # a fitted one may hold training data
        layer_numbers = range(1, self.layers + 1)
        if not is_integer(layer) or layer not in layer_numbers:
            raise InputError(f"layer must be from 1 to {self.layers}; got {layer!r}.")
        # The tables above `layers` stay, since `Recipe.load(recipe, layers=...)` may use them.
        defined = sorted({*layer_numbers, *self.layer})
        layers = {number: self._find_layer(number).model_dump() for number in defined}
        table = layers[layer]
        name = name or type(estimator).__name__.lower()
        if name in table["portfolio"]:
            raise InputError(f"name {name!r} is already used in layer {layer}; pass another name.")
        ranges = {key: convert_distribution(key, value) for key, value in (space or {}).items()}
        config = {"family": "estimator", "features": (), "settings": settings, "space": ranges}
        table |= {"portfolio": {name: config, **table["portfolio"]}, "weights": None}
        if space and table["trials"] != "auto":
            table["trials"] = max(table["trials"], _MIN_ESTIMATOR_TRIALS)
        return self.from_table(self.model_dump() | {"layer": layers})

    def to_json(self) -> tuple[str, list[Any]]:
        """Serialize the recipe.

        Returns:
            The JSON text, and the estimators, which JSON cannot hold. The text refers to each
            estimator by its index in that list.
        """
        estimators: list[Any] = []

        def add_reference(estimator: Any) -> dict[str, int]:
            estimators.append(estimator)
            return {_INDEX_KEY: len(estimators) - 1}

        return json.dumps(self.model_dump(exclude_none=True), default=add_reference), estimators

    @classmethod
    def from_json(cls, text: str, estimators: list[Any]) -> Recipe:
        """Deserialize the output of `to_json`.

        Args:
            text: The JSON text.
            estimators: The estimators that `text` refers to by index.

        Returns:
            The validated recipe.

        Raises:
            InputError: If a key or value is invalid.
        """

        def resolve_reference(table: dict[str, Any]) -> Any:
            return estimators[table[_INDEX_KEY]] if _INDEX_KEY in table else table

        return cls.from_table(json.loads(text, object_hook=resolve_reference))

    def _find_layer(self, layer_number: int) -> LayerConfig:
        """Return the config defined for `layer_number`, or else that of the nearest lower layer."""
        return self.layer[max(number for number in self.layer if number <= layer_number)]

    def get_layer_config(self, layer_number: int) -> LayerConfig:
        """Return the effective config of a layer, with `families` and `trials` applied.

        A family in `families` that the portfolio lacks is added with default hyperparameters.
        Above layer 1, it starts from the lower blend if the family supports that. Pretrained
        families move to the front, so that a short fit reaches them.

        Args:
            layer_number: The layer number, from 1.

        Returns:
            The config of that layer or, if it has none, of the nearest lower layer.
        """
        layer = self._find_layer(layer_number)
        portfolio = layer.portfolio
        if self.families:
            names = (*self.families, *USER_FAMILIES)
            portfolio = {key: config for key, config in portfolio.items() if config.family in names}
            for family in self.families:
                is_present = any(config.family == family for config in portfolio.values())
                if not is_present and family not in USER_FAMILIES:
                    uses_blend = layer_number > 1 and FAMILIES[family].supports_init
                    start: Literal["blend", "scratch"] = "blend" if uses_blend else "scratch"
                    name = family
                    while name in portfolio:  # a config of another family has this name
                        name += "_default"
                    portfolio[name] = ModelConfig(family=family, start=start)
        pretrained = {
            key: item for key, item in portfolio.items() if FAMILIES[item.family].is_pretrained
        }
        portfolio = pretrained | portfolio
        trials = layer.trials if self.trials is None else self.trials
        return layer.model_copy(update={"portfolio": portfolio, "trials": trials})


type RecipeSource = Recipe | str | os.PathLike[str]
