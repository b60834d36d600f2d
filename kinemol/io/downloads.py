"""Downloading PDB entries."""

import atexit
import os
import re
import shutil
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from kinemol.io.file_formats import CIF_BLOCK_PATTERN
from kinemol.io.text_files import TextTooLargeError, read_text_file
from kinemol.utils.errors import KinemolError
from kinemol.utils.filesystem import get_cache_directory, write_atomically

PDB_ID_PATTERN = re.compile(r"[1-9][a-z0-9]{3}|pdb_[0-9]{4}[1-9][a-z0-9]{3}", re.IGNORECASE)


def download_pdb_entry(pdb_id: str) -> Path:
    """Return the cached mmCIF file of the lower-case `pdb_id`. Download it if it is absent or corrupt.

    Raises:
        KinemolError: If the download fails, or the response is not a complete gzipped mmCIF file.
    """
    file_name = f"{pdb_id}.cif.gz"
    try:
        path = get_cache_directory() / "pdb" / file_name
        if _is_intact_entry(path):
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError, RuntimeError:  # the cache directory is not writable, or the user has no home directory
        directory = tempfile.mkdtemp(prefix="kinemol-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        path = Path(directory, file_name)
    url = f"{os.environ.get('KINEMOL_PDB_URL', 'https://files.rcsb.org/download')}/{path.name}"
    with write_atomically(path) as temporary_path:
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                temporary_path.write_bytes(response.read())
        except (OSError, HTTPException) as error:
            raise KinemolError(
                f"There is no file {pdb_id}, and PDB entry {pdb_id.upper()} could not be fetched ({error}). "
                "Check the id, or download the file and give its path."
            ) from error
        if not _is_intact_entry(temporary_path):  # never cache an error page
            raise KinemolError(
                f"PDB entry {pdb_id.upper()} could not be fetched: {url} did not return a complete gzipped mmCIF file. "
                "Try again, or download the file and give its path."
            )
    return path


def _is_intact_entry(path: Path) -> bool:
    """Return whether `path` passes gzip's length and CRC checks, and holds an mmCIF data block with atoms."""
    try:
        text = read_text_file(path)
    except TextTooLargeError:
        raise
    except KinemolError, OSError:
        return False
    return bool(CIF_BLOCK_PATTERN.search(text)) and "_atom_site." in text
