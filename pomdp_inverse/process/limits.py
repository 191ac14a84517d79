"""The stated limits. Input past one is refused before any memory is taken for it."""

import math
from collections.abc import Sequence

from pomdp_inverse.errors import LimitError

LIMITS = {"states": 5_000, "actions": 1_000, "observations": 5_000, "epochs": 10_000}
MAX_ARRAY_ENTRIES = 50_000_000
MAX_FILE_BYTES = 200_000_000


def check_count(kind: str, count: float) -> None:
    if count > LIMITS[kind]:
        raise LimitError(f"{count:,.0f} {kind} are past the limit of {LIMITS[kind]:,}.")


def check_array(what: str, shape: Sequence[int], fix: str = "Use a smaller model.") -> None:
    if math.prod(shape) > MAX_ARRAY_ENTRIES:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise LimitError(f"{what} would take {sizes} numbers, past the limit of {MAX_ARRAY_ENTRIES:,}. {fix}")
