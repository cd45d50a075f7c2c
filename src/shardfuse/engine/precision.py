"""Which floating-point precision a pass may use."""

from shardfuse.families.kernel import Precision
from shardfuse.table import Array


class PrecisionPolicy:
    """Starts each pass in the cheapest precision that sufficed for the one before.

    A pass is repeated in the next precision whenever its error bounds prove too high.
    """

    def __init__(self, weights: Array | None) -> None:
        fits_float32 = weights is None or (weights.min() > 1e-9 and weights.max() < 1e12)
        self._cheapest = Precision.SINGLE if fits_float32 else Precision.DOUBLE
        self._last_needed = Precision.SINGLE

    def lowest(self, single: bool) -> Precision:
        """Return the lowest precision allowed. `single` says whether the caller accepts float32."""
        return self._cheapest if single else Precision.DOUBLE

    def first_try(self, lowest: Precision) -> Precision:
        return max(lowest, min(self._last_needed, Precision.DOUBLE))

    def needed_for(self, error_bound: float) -> Precision:
        """Return the precision that parameters with this error bound need, and remember it."""
        self._last_needed = Precision.safe_for(error_bound)
        return self._last_needed
