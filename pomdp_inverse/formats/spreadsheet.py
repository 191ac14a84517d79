"""Users' text inside a spreadsheet."""


def as_text(cell: str) -> str:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
