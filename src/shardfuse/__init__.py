"""Fit mixture models to shards of data, move only the models, and combine them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardfuse.api.check import check as check
    from shardfuse.api.combine import combine as combine
    from shardfuse.api.compare import compare as compare
    from shardfuse.api.curved import curved_family as curved_family
    from shardfuse.api.describe import describe as describe
    from shardfuse.api.diff import diff as diff
    from shardfuse.api.estimator import MixtureEstimator as MixtureEstimator
    from shardfuse.api.evaluate import evaluate as evaluate
    from shardfuse.api.fit import fit as fit
    from shardfuse.api.fit_many import fit_many as fit_many
    from shardfuse.api.impute import impute as impute
    from shardfuse.api.loading import from_sklearn as from_sklearn
    from shardfuse.api.loading import load as load
    from shardfuse.api.model import Model as Model
    from shardfuse.api.plot import plot as plot
    from shardfuse.api.plot import plot_comparison as plot_comparison
    from shardfuse.api.refine import refine as refine
    from shardfuse.api.sample import sample as sample
    from shardfuse.api.score import score as score
    from shardfuse.errors import CheckFailed as CheckFailed
    from shardfuse.errors import ShardfuseError as ShardfuseError
    from shardfuse.errors import ShardfuseWarning as ShardfuseWarning
    from shardfuse.io.tables.options import ReadOptions as ReadOptions

# Loaded on first use, so that `shardfuse --help` imports no numerical library.
_HOMES = {
    "CheckFailed": "errors",
    "MixtureEstimator": "api.estimator",
    "Model": "api.model",
    "ReadOptions": "io.tables.options",
    "ShardfuseError": "errors",
    "ShardfuseWarning": "errors",
    "check": "api.check",
    "combine": "api.combine",
    "compare": "api.compare",
    "curved_family": "api.curved",
    "describe": "api.describe",
    "diff": "api.diff",
    "evaluate": "api.evaluate",
    "fit": "api.fit",
    "fit_many": "api.fit_many",
    "from_sklearn": "api.loading",
    "impute": "api.impute",
    "load": "api.loading",
    "plot": "api.plot",
    "plot_comparison": "api.plot",
    "refine": "api.refine",
    "sample": "api.sample",
    "score": "api.score",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardfuse' has no attribute {name!r}")
    return getattr(import_module(f"shardfuse.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
