"""Recipes: the validated configuration of a stack, read from TOML files.

A recipe sets the resampling scheme and, for each layer, the *portfolio* (the model configs to
train) and the hyperparameter search spaces. Each model config is trained as a *bag*: one *fold
model* per fold. A layer's *blend* is the weighted average of its bags and of the *lower blend*,
which is the previous layer's blend. A layer is *pinned* if the recipe fixes those weights.

A *family* is a type of model, such as "lightgbm". A *table* in this package is a TOML table, that
is, a dict; it is never the training data.

Pickles refer to the classes by module and name, so they must not move.
"""

from typing import TYPE_CHECKING

from autostack.recipe.base import Recipe, RecipeSource
from autostack.recipe.sections import FitKeywords, LayerConfig, ModelConfig, ParameterRange
from autostack.recipe.tables import BUILTIN_DIRECTORY

__all__ = [
    "BUILTIN_DIRECTORY",
    "FitKeywords",
    "LayerConfig",
    "ModelConfig",
    "ParameterRange",
    "Recipe",
    "RecipeSource",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Migrate a `Recipe` that release 0.1 pickled, by resolving the class names in it."""
        pickled = {"Entry": ModelConfig, "LayerPlan": LayerConfig}
        pickled |= {"Range": ParameterRange, "Keywords": FitKeywords}
        if name not in pickled:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pickled[name]
