"""Saving a model card as README.md without keeping another model's card or losing the user's text."""

import re
import warnings
from dataclasses import replace
from itertools import count
from pathlib import Path

from kinemol.modeling.checksums import Checksums
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY
from kinemol.utils.hashing import hash_content

CARD_FILE_NAME = "README.md"
_CARD_METADATA_PATTERN = re.compile(r"^library_name: *kinemol$", re.MULTILINE)


def read_card(path: Path) -> str:
    """Return the text of a model card, with undecodable bytes replaced."""
    return path.read_text(encoding="utf-8", errors="replace")


def _hash_card(card: str) -> str:
    return hash_content(card)


def is_generated_card(card: str, checksums: Checksums | None) -> bool:
    """Return whether `card` is provably unedited: it matches `checksums`, or it is the card of a bundled model."""
    if checksums is not None and checksums.is_card_generated and checksums.card == _hash_card(card):
        return True
    return any(card == read_card(path) for path in BUNDLED_CHECKPOINTS_DIRECTORY.glob(f"*/{CARD_FILE_NAME}"))


def save_card(
    directory: Path, card: str | None, *, is_generated: bool, current: Checksums, previous: Checksums | None
) -> Checksums:
    """Update the README.md of a directory into which weights were just saved.

    An unedited card is replaced. Another model's card that may contain the user's text is renamed, with a warning.
    An edited card of the same model, and a README.md that is not a model card, stay as they are.

    Args:
        directory: The checkpoint directory.
        card: The card of the saved model, or None if it has none.
        is_generated: Whether `card` contains no text by the user.
        current: The checksums of the saved weights.
        previous: The checksums of the model that was overwritten, or None if there was no model. For a checkpoint
            without checksums.json, `card` is the digest of its README.md, from `hash_existing_card`.

    Returns:
        `current` with the card's fields set.
    """
    path = directory / CARD_FILE_NAME
    digest = None if card is None else _hash_card(card)
    if path.exists():
        existing_card = read_card(path)
        is_existing_generated = is_generated_card(existing_card, previous)
        if existing_card == card:
            return replace(current, card=digest, is_card_generated=is_existing_generated)
        if is_existing_generated:
            path.unlink()
        elif previous is None or previous.card is None or not _CARD_METADATA_PATTERN.search(existing_card):
            return current
        elif previous.card == digest or previous.weights == current.weights:
            return replace(previous, weights=current.weights)
        else:
            _back_up_card(path)
    if card is None:
        return current
    path.write_text(card, encoding="utf-8")
    return replace(current, card=digest, is_card_generated=is_generated)


def hash_existing_card(directory: Path) -> str | None:
    """Return the SHA-256 of the text of the README.md in `directory`, or None if there is none."""
    path = directory / CARD_FILE_NAME
    return _hash_card(read_card(path)) if path.is_file() else None


def _back_up_card(path: Path) -> None:
    backup_paths = (path.with_name(f"README.backup-{index}.md") for index in count(1))
    backup_path = path.rename(next(candidate for candidate in backup_paths if not candidate.exists()))
    warnings.warn(
        f"{path} describes the model that was overwritten and may contain your edits. It is now {backup_path.name}.",
        stacklevel=4,
    )
