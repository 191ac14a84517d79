"""The policies that the designated one must beat, and the search for the best of them.

Attributes:
    BY_NAME: The classes of the built-in sets, by the names that `rivals=` takes.
    RivalsLike: The type of anything that `rivals=` takes.
"""

from pomdp_inverse.rivals.families import Families
from pomdp_inverse.rivals.listed import Given, Named, Policies, Regular, Rivals
from pomdp_inverse.rivals.names import RIVALS_BY_NAME as BY_NAME, RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.rivals.one_step import OneStep
from pomdp_inverse.rivals.optimizer import Optimizer
from pomdp_inverse.rivals.oracle import Decision, Query, Separation, SeparationOracle
from pomdp_inverse.rivals.searched import Adaptive, All, Generated

__all__ = [
    "BY_NAME",
    "Adaptive",
    "All",
    "Decision",
    "Families",
    "Generated",
    "Given",
    "Named",
    "OneStep",
    "Optimizer",
    "Policies",
    "Query",
    "Regular",
    "Rivals",
    "RivalsLike",
    "Separation",
    "SeparationOracle",
    "default_rivals",
    "resolve_rivals",
]
