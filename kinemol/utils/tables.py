"""Reading and writing CSV files as spreadsheets treat them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kinemol.utils.errors import KinemolError

_DELIMITERS = ",;\t"
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def read_table(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """Read a table that is delimited by commas, semicolons or tabs.

    Args:
        path: A UTF-8 file. Its header is the first line that names all `columns`, in any letter case.
        columns: The required column names in lower case.

    Returns:
        The non-empty rows below the header, keyed by column name in lower case. Missing cells are empty strings.

    Raises:
        KinemolError: If there is no such header, or a row has more cells than the header.
    """
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # Several delimiters may yield the required columns, so the most frequent one in the header line is tried first.
    header_line = _find_header_line(text, columns[0])
    for delimiter in sorted(_DELIMITERS, key=header_line.count, reverse=True):
        try:
            rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
        except csv.Error:
            continue
        for row_index, row in enumerate(rows):
            header = [cell.lower() for cell in row]
            if set(columns) <= set(header):
                return [_label_cells(cells, header, path, delimiter) for cells in rows[row_index + 1 :] if any(cells)]
    raise KinemolError(f"{path.name} must be a UTF-8 CSV file with the columns {', '.join(columns)}.")


def _find_header_line(text: str, column: str) -> str:
    """Return the first line of `text` with `column` as a cell under any delimiter, or an empty string."""
    pattern = rf"^(?:.*[,;\t])?[ \"]*{re.escape(column)}[ \"]*(?:[,;\t].*)?$"
    match = re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
    return match[0] if match else ""


def _label_cells(cells: list[str], header: list[str], path: Path, delimiter: str) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise KinemolError(
            f"In {path.name}, the row of {cells[0]!r} has more cells than the header.",
            f"Put quotes around a cell that contains {delimiter!r}.",
        )
    padding = [""] * (len(header) - len(cells))
    return dict(zip(header, cells + padding, strict=False))


def parse_number_cell(cell: str, path: Path) -> float:
    """Return the number in `cell`, which may have a decimal comma.

    Raises:
        KinemolError: If `cell` is not a number. The message names the table `path`.
    """
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise KinemolError(f"{path.name} has {cell!r} where a number is expected.") from None


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
