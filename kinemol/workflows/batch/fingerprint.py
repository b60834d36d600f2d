"""The fingerprint of a batch item, by which a rerun decides whether to keep it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from kinemol.utils.filesystem import BundledModelName, resolve_local_checkpoint, resolves_to_bundled_model
from kinemol.utils.hashing import compute_fingerprint, compute_path_fingerprint

# The last release that changed a job's results for equal inputs, settings and weights. Changing this value makes
# every rerun recompute every item, so it does not follow the package version.
RESULTS_VERSION = "0.2.1"
_MAX_HASHED_BYTES = 1 << 26  # a larger file is identified by its size and modification time
_MODEL_FILE_PATTERNS = ("config.json", "*.safetensors", "*.ckpt")


class ModelIdentity(NamedTuple):
    """The model of a batch.

    Attributes:
        name: What a worker passes to `from_pretrained`, or None if the job has no model.
        fingerprint: The digest of its files, or "" if the job has no model.
    """

    name: str | None
    fingerprint: str


def identify_model(model: str | os.PathLike[str] | None) -> ModelIdentity:
    """Return the identity of `model`, which is a bundled name, a path or a Hub id. A Hub model is downloaded."""
    if model is None:
        return ModelIdentity(None, "")
    local_path = resolve_local_checkpoint(model)
    if local_path is None:
        from kinemol.modeling.hub import resolve_checkpoint_file
        from kinemol.modeling.marsfm.model import MarsFM

        weights_path = resolve_checkpoint_file(model, ["model.safetensors", *MarsFM.alternative_file_names], {})
        return ModelIdentity(str(model), compute_path_fingerprint([weights_path.resolve()], _MAX_HASHED_BYTES))
    model_paths = [path for pattern in _MODEL_FILE_PATTERNS for path in local_path.glob(pattern)] or [local_path]
    name = BundledModelName(model) if resolves_to_bundled_model(model) else str(local_path.absolute())
    return ModelIdentity(name, compute_path_fingerprint(sorted(model_paths), _MAX_HASHED_BYTES))


def compute_item_fingerprint(job: str, model: ModelIdentity, paths: Sequence[str], settings: dict[str, Any]) -> str:
    """Return the fingerprint that item.json stores. Input files count by their content, and not by their location.

    Args:
        job: The name of the job.
        model: The batch's model.
        paths: The item's files or directories, or a PDB id.
        settings: The options that are given explicitly, by Python keyword.

    Raises:
        OSError: If an input file cannot be read.
    """
    input_paths = list(paths)
    if "top" in settings:
        input_paths.append(settings["top"])
    input_fingerprint = compute_path_fingerprint(input_paths, _MAX_HASHED_BYTES)
    other_settings = sorted((keyword, value) for keyword, value in settings.items() if keyword != "top")
    return compute_fingerprint([RESULTS_VERSION, job, model.fingerprint, input_fingerprint, other_settings])
