"""What the library is busy with, in a few words. The command line shows it once a command has run for a while."""

_current: tuple[str, tuple[object, ...]] = ("Working", ())


def report(template: str, *values: object) -> None:
    """Say what is going on. It is formatted only if it is shown, so this is cheap enough for inner loops."""
    global _current
    _current = template, values


def current() -> str:
    template, values = _current
    return template.format(*values)
