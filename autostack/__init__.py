"""AutoML for tabular data, by multi-layer stacking of bagged and tuned models.

`fit(train, label)` trains a `Predictor`, and `load(path)` reads a saved one. `StackClassifier` and
`StackRegressor` provide the same training as scikit-learn estimators.

`__init__.pyi` lists the public names. Each is imported on first access, so that workers, prediction
and `--help` load only what they need.
"""

import lazy_loader

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("mlflow")  # `from autostack import *` must not shadow the MLflow package


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("autostack")
    if name == "TabularPredictor":  # `from ... import` discards the message of an AttributeError
        raise ImportError(
            "TabularPredictor is AutoGluon's class. Use autostack.fit(train, label), which returns "
            "a Predictor, or autostack.load(path)."
        )
    return _import_name(name)
