"""To and from scikit-learn's `GaussianMixture`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.registry import GAUSSIANS
from shardfuse.io.models.format import FORMAT, VERSION, from_document
from shardfuse.mixture.fitted import Fitted
from shardfuse.statistics.linalg import whitener


def from_gaussian_mixture(
    mixture: Any, rows: float, columns: Sequence[str] | None, name: str | None
) -> Fitted:
    if not hasattr(mixture, "covariances_"):
        raise ShardfuseError("from_sklearn needs a GaussianMixture that has been fitted")
    if hasattr(mixture, "weight_concentration_"):
        raise ShardfuseError(
            "a BayesianGaussianMixture scores rows by a variational bound, which no mixture's "
            "density equals; fit a GaussianMixture, perhaps with its means_ as means_init"
        )
    size, width = mixture.means_.shape
    covariance = np.asarray(mixture.covariances_, dtype=np.float64)
    if mixture.covariance_type == "tied":
        covariance = np.broadcast_to(covariance, (size, width, width))
    if covariance.ndim == 3:
        covariance = (covariance + covariance.mT) / 2
    names = getattr(mixture, "feature_names_in_", range(width)) if columns is None else columns
    document = {
        "format": FORMAT,
        "version": VERSION,
        "family": f"gaussian:covariance={mixture.covariance_type}",
        "columns": list(map(str, names)),
        "rows": float(rows),
        "weights": mixture.weights_.tolist(),
        "parameters": {"mean": mixture.means_.tolist(), "covariance": covariance.tolist()},
        "record": {"method": "sklearn"},
    }
    return from_document(document, name)


def to_gaussian_mixture(model: Fitted) -> Any:
    from sklearn.mixture import GaussianMixture

    factors = model.family.factors
    kind = next(
        (key for key, cls in GAUSSIANS.items() if [type(f) for f in factors] == [cls]), None
    )
    if kind is None:
        raise ShardfuseError(f"scikit-learn has only Gaussian mixtures, not {model.family.spec}")
    covariance = model.parameters["covariance"].copy()
    if covariance.ndim == 3:
        root = whitener(covariance)[0].mT
        precision = root @ root.mT
    else:
        root, precision = covariance**-0.5, 1 / covariance
    part = 0 if kind == "tied" else slice(None)
    mixture = GaussianMixture(model.components, covariance_type=kind)
    mixture.weights_, mixture.means_ = model.weights.copy(), model.parameters["mean"].copy()
    mixture.covariances_, mixture.precisions_ = covariance[part], precision[part]
    mixture.precisions_cholesky_, mixture.n_features_in_ = root[part], len(model.columns)
    mixture.converged_ = model.record.converged is not False
    mixture.n_iter_ = model.record.iterations or 0
    mixture.lower_bound_ = -np.inf if model.record.loglik is None else model.record.loglik
    if model.columns != tuple(map(str, range(len(model.columns)))):
        mixture.feature_names_in_ = np.array(model.columns, dtype=object)
    return mixture
