"""What several checks measure with."""

from torch import Tensor


def percent(part: Tensor, whole: Tensor) -> float | None:
    """None if the whole is empty."""
    return 100 * int((part & whole).count_nonzero()) / count if (count := int(whole.count_nonzero())) else None
