"""How small a difference between two values counts as none. Each is a share of the largest value at stake.

Attributes:
    FORWARD: The noise in one forward solve, which adds up some hundred rounded numbers.
    TIE: What a test must gain to be preferred to no test. It is just clear of that noise.
    SAME: Two numbers that were reached in different ways are equal if they agree so closely.
    SEARCH: What an exact search may miss, since it compares values that were summed in different orders.
    PRECISION: By default, a regret below this counts as none. Solvers are no more precise.
"""

from typing import Final

__all__ = ["FORWARD", "PRECISION", "SAME", "SEARCH", "TIE"]

FORWARD: Final = 1e-14
TIE: Final = 1e-13
SAME: Final = 1e-12
SEARCH: Final = 1e-11
PRECISION: Final = 1e-8
