"""Each library's EM from a given start.

A contender takes rows and a starting model, and returns a function of the number of iterations.
That function runs them, and returns another that gives the mean log-likelihood reached.
"""

import logging
import warnings
from functools import partial

import numpy as np

import shardfuse

RIDGE = 1e-12  # next to none, so that everyone takes the same steps


def _kind(start):
    return start.family.factors[0].covariance


def ours(rows, start):
    def iterate(count):
        model = shardfuse.fit(rows, init=start, max_iter=count, tol=0, min_rows=0)
        assert model.record.iterations == count
        return lambda: model.record.loglik

    return iterate


def scikit_learn(rows, start, dtype):
    rows, given = rows.astype(dtype), start.to_sklearn()
    warnings.simplefilter("ignore")

    def iterate(count):
        model = type(given)(
            start.components,
            covariance_type=given.covariance_type,
            weights_init=given.weights_,
            means_init=given.means_.astype(dtype),
            precisions_init=given.precisions_.astype(dtype),
            reg_covar=RIDGE,
            max_iter=count,
            tol=0,
        ).fit(rows)
        assert model.n_iter_ == count
        return lambda: model.score_samples(rows).mean(dtype=float)

    return iterate


def pomegranate(rows, start):
    import torch
    from pomegranate import distributions
    from pomegranate.gmm import GeneralMixtureModel

    family = start.family.factors[0].name
    rows = torch.tensor(rows, dtype=torch.int64 if family == "categorical" else torch.float32)

    def component(k):
        own = [torch.tensor(values[k], dtype=torch.float32) for values in start.parameters.values()]
        if family == "gaussian":
            return distributions.Normal(*own, covariance_type=_kind(start))
        if family == "gamma":
            return distributions.Gamma(own[0], 1 / own[1])
        if family == "categorical":
            return distributions.Categorical(torch.stack(own))
        return distributions.Poisson(*own)

    def iterate(count):
        priors = torch.tensor(start.weights, dtype=torch.float32)
        model = GeneralMixtureModel(list(map(component, range(start.components))), priors)
        for _ in range(count):  # its own loop stops when rounding makes a step look negative
            model.summarize(rows)
            model.from_summaries()
        return lambda: model.log_probability(rows).double().mean().item()

    return iterate


def torchgmm(rows, start):
    import torch
    from torchgmm.base.data import DataLoader, collate_tensor, dataset_from_tensors
    from torchgmm.bayes import GaussianMixture
    from torchgmm.bayes.gmm import GaussianMixtureModel, GaussianMixtureModelConfig
    from torchgmm.bayes.gmm.lightning_module import GaussianMixtureLightningModule

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    rows, given = torch.tensor(rows, dtype=torch.float32), start.to_sklearn()
    loader = DataLoader(dataset_from_tensors(rows), batch_size=len(rows), collate_fn=collate_tensor)

    def iterate(count):
        # Its estimator takes only starting means, so this is the last stage of its `fit`.
        config = GaussianMixtureModelConfig(start.components, rows.shape[1], _kind(start))
        model = GaussianMixtureModel(config)
        model.component_probs.copy_(torch.tensor(given.weights_))
        model.means.copy_(torch.tensor(given.means_))
        model.precisions_cholesky.copy_(torch.tensor(given.precisions_cholesky_))
        module = GaussianMixtureLightningModule(model, 0, RIDGE)
        GaussianMixture().trainer(max_epochs=count, enable_progress_bar=False).fit(module, loader)
        return lambda: model(rows)[1].double().mean().item()

    return iterate


def gmmx(rows, start):
    import jax.numpy as jnp
    from gmmx import EMFitter, GaussianMixtureModelJax

    rows = jnp.asarray(rows, dtype="float32")
    given = GaussianMixtureModelJax.from_squeezed(
        *(np.float32(array) for array in (*start.parameters.values(), start.weights)), _kind(start)
    )

    def iterate(count):
        result = EMFitter(max_iter=count, tol=0.0, reg_covar=RIDGE).fit(x=rows, gmm=given)
        assert int(result.n_iter) == count
        return lambda: float(np.mean(result.gmm.score_samples(rows), dtype=float))

    return iterate


CONTENDERS = {
    "shardfuse": ours,
    "sklearn f64": partial(scikit_learn, dtype=np.float64),
    "sklearn f32": partial(scikit_learn, dtype=np.float32),
    "pomegranate": pomegranate,
    "torchgmm": torchgmm,
    "gmmx": gmmx,
}
