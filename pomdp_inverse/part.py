"""What objectives, blocks and sets of rivals have in common."""

from typing import ClassVar


class Part:
    """A piece of a program that users can choose, or write themselves.

    Attributes:
        name: What results and options call it.
        help: One line on what it does.
        depends_on_policy: False promises that it is the same whichever policy is designated, at whichever belief.
            Then a sweep may compile it once, and `compare` trace one frontier. Otherwise each policy gets its own.
    """

    name: str = "custom"
    help: str = ""
    depends_on_policy: bool | None = None
    _defining_methods: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        """A subclass that states something else does not inherit its parent's promise, or its parent's formulas."""
        own = vars(cls)
        if "_defining_methods" in own or not own.keys() & set(cls._defining_methods):
            return
        if "depends_on_policy" not in own:
            cls.depends_on_policy = None
        if "latex" not in own:
            base = next(kind for kind in cls.__mro__ if "_defining_methods" in vars(kind))
            cls.latex = vars(base)["latex"]  # type: ignore[attr-defined]
