"""What several checks measure with."""

from torch import Tensor


def percent(part: Tensor, whole: Tensor) -> float:
    """Of nothing, it is 100: a check that has nothing to look at fails."""
    return 100 * float(((part & whole).count_nonzero() + 1e-9) / (whole.count_nonzero() + 1e-9))
