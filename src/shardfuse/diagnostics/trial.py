"""One row of the table that `compare` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trial:
    """One way to a model. Log-likelihoods are nats per row, and -inf if a row is impossible."""

    method: str  # central, local, or a method of combine
    components: float | None = None
    train: float | None = None
    test: float | None = None
    loss: float | None = None  # the central fit's test log-likelihood, less this one
    seconds: float | None = None  # all the fitting and combining, one step after another
    bytes: int | None = None  # what leaves the shards
    note: str = ""
