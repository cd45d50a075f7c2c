"""Maximising many smooth functions of a few numbers at once, from their values alone."""

from collections.abc import Callable

import numpy as np

from shardfuse.table import Array

# Takes points (n, q) and the problem that each belongs to; -inf marks a point that is not allowed.
Objective = Callable[[Array, Array], Array]

STEP = 1e-3  # balances rounding against the error of a fourth-order difference
ROUNDING = 16 * float(np.finfo(np.float64).eps)
MOST_STEPS = 200
BATCH_POINTS = 2**16


def maximise(objective: Objective, starts: Array, tries: int) -> Array:
    """Climb from each problem's best `tries` of `starts` (problems, n, q); keep the highest."""
    size = starts.shape[2]
    batch = max(1, BATCH_POINTS // max(starts.shape[1], tries * size * (size + 4)))
    found = []
    with np.errstate(all="ignore"):
        for first in range(0, len(starts), batch):
            some = starts[first : first + batch]
            problems = first + np.arange(len(some))
            best = np.argsort(-_values(objective, some, problems), axis=1, kind="stable")[:, :tries]
            chosen = np.take_along_axis(some, best[:, :, None], axis=1)
            points, values = _climb(objective, chosen.reshape(-1, size), problems.repeat(tries))
            highest = values.reshape(-1, tries).argmax(1)
            found.append(points.reshape(chosen.shape)[np.arange(len(some)), highest])
    return np.concatenate(found)


def _values(objective: Objective, points: Array, problems: Array) -> Array:
    flat = objective(points.reshape(-1, points.shape[2]), problems.repeat(points.shape[1]))
    return np.where(np.isfinite(flat), flat, -np.inf).reshape(points.shape[:2])


def _climb(objective: Objective, points: Array, problems: Array) -> tuple[Array, Array]:
    """Newton's method, with the step halved until it does no harm."""
    values = _values(objective, points[:, None], problems)[:, 0]
    units = STEP * np.maximum(np.abs(points), 1)
    active = np.flatnonzero(np.isfinite(values))
    for _ in range(MOST_STEPS):
        if not len(active):
            break
        here, value, unit, own = points[active], values[active], units[active], problems[active]
        gradient, hessian = _differences(objective, here, value, unit, own)
        usable = np.asarray(np.isfinite(gradient).all(1) & np.isfinite(hessian).all((1, 2)))
        gradient[~usable], hessian[~usable] = 0, 0
        noise = ROUNDING * (1 + np.abs(value))
        move = _newton_move(gradient, hessian, noise)
        gain = np.vecdot(move, gradient)
        move *= unit
        pending = np.flatnonzero(usable)
        for _ in range(40):
            trial = here[pending] + move[pending]
            reached = _values(objective, trial[:, None], own[pending])[:, 0]
            good = reached >= (value - noise)[pending]
            points[active[pending[good]]] = trial[good]
            values[active[pending[good]]] = reached[good]
            if not len(pending := pending[~good]):
                break
            move[pending] /= 2
        # Differences must span a small part of the peak, whatever the parameter's units.
        width = np.sqrt(noise[:, None] / ROUNDING / np.abs(hessian.diagonal(axis1=1, axis2=2)))
        scale = np.minimum(np.maximum(np.abs(points[active]), 1), unit * width)
        units[active] = np.where(usable[:, None], STEP * scale, unit / 16)
        stalled = (values[active] <= value + noise) & (gain < 1e6 * noise)
        settled = ((gain < noise) | stalled) & (units[active] > unit / 4).all(1)
        active = active[~settled]
    return points, values


def _differences(
    objective: Objective, points: Array, value: Array, unit: Array, problems: Array
) -> tuple[Array, Array]:
    """Return the gradient, to fourth order, and the Hessian, both per `unit`."""
    size = points.shape[1]
    axes, (i, j) = np.eye(size), np.triu_indices(size, 1)
    half = np.concatenate([axes, 2 * axes, axes[i] + axes[j]])
    around = points[:, None] + np.concatenate([half, -half]) * unit[:, None]
    ahead, behind = np.split(_values(objective, around, problems) - value[:, None], 2, axis=1)
    odd, even = ahead - behind, ahead + behind
    hessian = even[:, :size, None] * axes
    hessian[:, i, j] = hessian[:, j, i] = (even[:, 2 * size :] - even[:, i] - even[:, j]) / 2
    return (8 * odd[:, :size] - odd[:, size : 2 * size]) / 12, hessian


def _newton_move(gradient: Array, hessian: Array, noise: Array) -> Array:
    """Taking each curvature as downward makes the move go uphill, also near a saddle."""
    if gradient.shape[1] == 1:
        move = gradient / np.maximum(np.abs(hessian[:, 0]), noise[:, None])
    else:
        curvature, axes = np.linalg.eigh(hessian)
        along = (gradient[:, None] @ axes)[:, 0] / np.maximum(np.abs(curvature), noise[:, None])
        move = (axes @ along[:, :, None])[:, :, 0]
    return move / np.maximum(1, np.abs(move).max(1, keepdims=True) * STEP / 2)
