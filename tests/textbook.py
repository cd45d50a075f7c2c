"""EM as it is taught, to check the shortcuts against."""

import numpy as np
from family_table import component
from scipy import stats
from scipy.special import logsumexp


def textbook_step(model, rows):
    """One EM step for full covariances, row by row in float64, gaps included."""
    size, width = model.parameters["mean"].shape
    joint, filled = np.zeros((len(rows), size)), np.zeros((size, len(rows), width))
    unsure = np.zeros((size, len(rows), width, width))
    for k in range(size):
        mean, covariance = component(model, k).values()
        for gaps in np.unique(np.isnan(rows), axis=0):
            some, seen = (np.isnan(rows) == gaps).all(1), ~gaps
            known, residual = covariance[np.ix_(seen, seen)], (rows[some] - mean)[:, seen]
            root = np.linalg.cholesky(known)
            white = np.linalg.solve(root, residual.T)
            joint[some, k] = stats.norm.logpdf(white).sum(0) - np.log(root.diagonal()).sum()
            slope = np.linalg.solve(known, covariance[seen])
            filled[k, some] = np.where(gaps, mean + residual @ slope, rows[some])
            unsure[k, some] = (covariance - covariance[:, seen] @ slope) * np.outer(gaps, gaps)
    joint += np.log(model.weights)
    shares = np.exp(joint - logsumexp(joint, 1, keepdims=True)).T
    means = np.array([np.average(x, 0, w) for x, w in zip(filled, shares, strict=True)])
    spreads = [
        np.cov(x.T, aweights=w, bias=True) + np.average(u, 0, w)
        for x, u, w in zip(filled, unsure, shares, strict=True)
    ]
    return logsumexp(joint, 1), shares.mean(1), means, np.array(spreads)
