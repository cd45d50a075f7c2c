"""A scikit-learn estimator, for pipelines and parameter searches."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from shardfuse.api.fit import fit
from shardfuse.api.frames import library_of
from shardfuse.api.impute import impute
from shardfuse.mixture.mixture import Size
from shardfuse.privacy import MIN_ROWS
from shardfuse.table import Array


class MixtureEstimator(DensityMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`shardfuse.fit` with the methods of `GaussianMixture`, and `impute` as its `transform`.

    The parameters are those of `fit`. X may have missing cells, and a data frame may hold labels.
    The fitted `Model` is `model_`, which can be saved and combined like any other.
    """

    def __init__(
        self,
        family: str = "gmm",
        n_components: Size | None = None,
        *,
        covariance: str | None = None,
        families: Mapping[Any, str] | None = None,
        min_rows: int = MIN_ROWS,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.family, self.n_components, self.covariance = family, n_components, covariance
        self.families, self.min_rows = families, min_rows
        self.random_state, self.n_jobs = random_state, n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        self.model_ = fit(
            self._rows(X, reset=True, ensure_min_samples=max(self.min_rows, 1)),
            self.family,
            self.n_components,
            covariance=self.covariance,
            families=self.families,
            min_rows=self.min_rows,
            seed=self._seed(),
            jobs=None if self.n_jobs == -1 else self.n_jobs,
        )
        return self

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-density."""
        rows = self._rows(X)
        return self.model_.logpdf(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-density, which a parameter search maximises."""
        return float(self.score_samples(X).mean())

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest component."""
        rows = self._rows(X)
        return self.model_.predict(rows)

    def predict_proba(self, X: Any) -> Array:
        rows = self._rows(X)
        return self.model_.predict_proba(rows)

    def transform(self, X: Any) -> Any:
        """Return X with its missing cells filled."""
        rows = self._rows(X)
        return impute(self.model_, rows)

    def sample(self, n_samples: int = 1) -> Array:
        check_is_fitted(self)
        return self.model_.sample(n_samples, self._seed())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _rows(self, X: Any, reset: bool = False, **checks: Any) -> Any:
        """Check X as scikit-learn does. A frame stays one, so that it keeps its labels."""
        if not reset:
            check_is_fitted(self)
        if library_of(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan", **checks
        )
