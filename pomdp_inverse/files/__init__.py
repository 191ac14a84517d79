"""Writing files by the rule that every command follows, for studies of your own."""

from pomdp_inverse.files.folder import TableFolder, csv_text
from pomdp_inverse.files.outputs import Output, all_or_nothing, check_outputs, guarding_inputs, note_input
from pomdp_inverse.files.text import as_text, byte_order_mark

__all__ = [
    "Output",
    "TableFolder",
    "all_or_nothing",
    "as_text",
    "byte_order_mark",
    "check_outputs",
    "csv_text",
    "guarding_inputs",
    "note_input",
]
