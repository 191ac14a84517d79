"""The cells of a workbook, as text."""

import io
import zipfile
from datetime import date, datetime, time
from pathlib import Path

from pomdp_inverse.errors import MAX_ARRAY_ENTRIES, MAX_FILE_BYTES, InputError, LimitError
from pomdp_inverse.files.text import read_bytes

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Each sheet's rows, from its first row and column."""
    from python_calamine import CalamineError, load_workbook

    content, sheets = io.BytesIO(read_bytes(path)), {}
    try:
        members = zipfile.ZipFile(content).infolist() if zipfile.is_zipfile(content) else []
        if sum(member.file_size for member in members) > MAX_FILE_BYTES:
            raise LimitError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes.")
        content.seek(0)
        book = load_workbook(content)
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = sheet.end or (0, 0)
            if (last_row + 1) * (last_column + 1) > MAX_ARRAY_ENTRIES:
                raise LimitError(f"{path} has more than the limit of {MAX_ARRAY_ENTRIES:,} cells.")
            sheets[name] = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    return sheets


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, date) and not isinstance(cell, datetime):
        cell = datetime.combine(cell, time())  # so that a column of dates has one spelling
    return str(cell).strip()
