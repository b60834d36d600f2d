"""File names as labels in reports, tables and JSON."""

from pathlib import Path


def format_file_name(path: Path) -> str:
    """Return the last component of `path` as text that UTF-8 can encode, with each undecodable byte as `\\xNN`."""
    return path.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
