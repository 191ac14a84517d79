"""What reports are made of. Use these to give a study of your own a `Report`.

Attributes:
    PAGES: The endings of a page's file.
    PICTURES: Those of a picture.
    TABLES: Those of tables.
    Panel: The type of a function that draws on the matplotlib axes that it is given.
    Section: The type of any part of a report.
"""

from pomdp_inverse.report.report import PAGES, PICTURES, TABLES, Report as Report, Reported, plain_data
from pomdp_inverse.report.sections import Facts, Panel, Paragraphs, Picture, Section, Table, digits_for, harmless, panel

__all__ = [
    "PAGES",
    "PICTURES",
    "TABLES",
    "Facts",
    "Panel",
    "Paragraphs",
    "Picture",
    "Reported",
    "Section",
    "Table",
    "digits_for",
    "harmless",
    "panel",
    "plain_data",
]
