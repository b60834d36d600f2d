"""Reading plain or gzipped text files with a size limit."""

import gzip
import zlib
from pathlib import Path

from kinemol.utils.errors import KinemolError

MAX_TEXT_BYTES = 1 << 30


class TextTooLargeError(KinemolError):
    """A text file exceeds the size limit, so fetching it again cannot help."""


def read_text_file(path: Path, max_bytes: int | None = None) -> str:
    """Return the content of a UTF-8 file, with undecodable bytes replaced.

    Args:
        path: The file. It is decompressed if its suffix is .gz.
        max_bytes: The limit on both the file size and the decompressed length. `MAX_TEXT_BYTES` by default.

    Raises:
        TextTooLargeError: If the file exceeds `max_bytes`.
        KinemolError: If the file is empty, binary, or invalid gzip.
    """
    max_bytes = max_bytes or MAX_TEXT_BYTES
    size_error = TextTooLargeError(
        f"{path.name} holds more than {max_bytes >> 20:,} MiB of text.", "Save one model of it to a separate file."
    )
    if path.stat().st_size > max_bytes:
        raise size_error
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(max_bytes + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise KinemolError(f"{path.name} is truncated or is not a gzip file: {error}.") from error
    if len(text) > max_bytes:
        raise size_error
    if not text.strip():
        raise KinemolError(f"{path.name} is empty.")
    if "\0" in text:
        raise KinemolError(f"{path.name} is not plain text.", "Save it as a PDB, mmCIF or GRO file in UTF-8.")
    return text
