"""The checksums.json of a checkpoint: the SHA-256 of its weight files and of the model card that kinemol wrote.

It is a separate file so that config.json and the weights, which identify a model in a batch, stay byte-identical.
"""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from kinemol.utils.errors import KinemolError
from kinemol.utils.hashing import hash_file

CHECKSUMS_FILE_NAME = "checksums.json"
_WEIGHT_FILE_PATTERN = re.compile(r"model(\.[^/\\]+|-\d{5}-of-\d{5})?\.safetensors")  # with a variant or a shard index


@dataclass(frozen=True)
class Checksums:
    """Hexadecimal SHA-256 digests.

    Attributes:
        weights: The digest of each weight file, by file name.
        card: The digest of the model card as it was saved, or None if the model had no card.
        is_card_generated: Whether that card is known to contain no text by the user.
    """

    weights: dict[str, str] = field(default_factory=dict)
    card: str | None = None
    is_card_generated: bool = False

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Parse a checksums.json.

        Raises:
            KinemolError: If the file is unreadable, malformed or lists no weight file.
        """
        try:
            record = json.loads(path.read_bytes())
            if not record["weights"].keys() or not all(map(_WEIGHT_FILE_PATTERN.fullmatch, record["weights"])):
                raise ValueError("`weights` must list the weight files")
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise KinemolError(
                f"{path} is damaged ({error}).",
                "Copy or download the model again, or delete that file to load the weights unverified.",
            ) from error
        return cls(record["weights"], record.get("card"), record.get("is_card_generated") is True)

    def write_file(self, path: Path) -> None:
        """Write a checksums.json to `path`."""
        path.write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")


def hash_weight_files(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each weight file in `directory`, by file name."""
    paths = sorted(directory.glob("model*.safetensors"))
    return {path.name: hash_file(path) for path in paths if _WEIGHT_FILE_PATTERN.fullmatch(path.name)}


def verify_weight_files(checksums: Checksums, directory: Path) -> None:
    """Verify each listed weight file that `directory` contains. A Hub snapshot has only the downloaded variants.

    Raises:
        KinemolError: If the SHA-256 of a file differs from the one in `checksums`.
    """
    for file_name, expected_digest in checksums.weights.items():
        path = directory / file_name
        if path.is_file() and hash_file(path) != expected_digest:
            raise KinemolError(
                f"{path} is damaged: its SHA-256 differs from the checksum in {CHECKSUMS_FILE_NAME}.",
                "Copy the model again, or download it with force_download=True. "
                f"If you changed the weights on purpose, delete {CHECKSUMS_FILE_NAME}.",
            )
