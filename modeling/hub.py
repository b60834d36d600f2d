"""Locating checkpoint files among the bundled checkpoints, in a directory or on the Hub."""

import json
import os
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig
from transformers.utils.hub import cached_file

from kinemol.modeling.marsfm.lightning_checkpoint import LIGHTNING_FILE_NAME
from kinemol.utils.errors import InvalidParameterError
from kinemol.utils.filesystem import list_bundled_checkpoints, resolve_local_checkpoint

CONFIG_FILE_NAME = "config.json"
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")


def read_model_type(name: str | os.PathLike[str]) -> str:
    """Return the `model_type` of the checkpoint `name`. The released MarS-FM checkpoint, without one, is "marsfm"."""
    path = resolve_checkpoint_file(name, [CONFIG_FILE_NAME, LIGHTNING_FILE_NAME], {})
    config = PreTrainedConfig.get_config_dict(path)[0] if path.name == CONFIG_FILE_NAME else {}
    return config.get("model_type", "marsfm")


def resolve_checkpoint_file(name: str | os.PathLike[str], file_names: list[str], options: dict[str, Any]) -> Path:
    """Return the local path of the first of `file_names` that a checkpoint contains, downloading it if necessary.

    Args:
        name: A bundled name, a directory or a Hub id. The path of a file is returned as it is.
        file_names: The candidates, in order of preference.
        options: The keywords of `from_pretrained`. Only those that select a Hub file are used.

    Raises:
        InvalidParameterError: If the checkpoint does not exist or contains none of `file_names`.
    """
    local_path = resolve_local_checkpoint(name)
    if local_path is not None and local_path.is_file():
        return local_path
    is_hub_id = isinstance(name, str) and name.count("/") == 1
    if local_path is None and not is_hub_id:
        raise _build_resolution_error(name, "there is no such directory")
    hub_options = {key: options[key] for key in _HUB_OPTIONS if key in options}
    reason = f"it contains no {' or '.join(file_names)}"
    for file_name in file_names:
        try:
            path = cached_file(local_path or name, file_name, **hub_options)
        except (OSError, ValueError) as error:
            if local_path is None:
                hub_message = str(error).strip().splitlines()[0].rstrip(".")
                reason = f"it is not a directory, and the Hub says: {hub_message}"
        else:
            if path:
                return Path(path)
    raise _build_resolution_error(name, reason)


def _build_resolution_error(name: str | os.PathLike[str], reason: str) -> InvalidParameterError:
    return InvalidParameterError(
        f"Cannot open the model {name}: {reason}.",
        f"Give a bundled name ({', '.join(list_bundled_checkpoints())}), a directory, or a Hub id such as owner/name.",
        parameter="model",
    )


def download_weight_files(repo_id: str, options: dict[str, Any]) -> None:
    """Download the weight file of `repo_id`, or all of its shards, into the Hub cache.

    Args:
        repo_id: A Hub id.
        options: The keywords of `from_pretrained`, including `variant`.

    Raises:
        InvalidParameterError: If a weight file is missing.
    """
    infix = f".{options['variant']}" if options.get("variant") else ""
    index_file_name = f"model.safetensors.index{infix}.json"
    path = resolve_checkpoint_file(repo_id, [f"model{infix}.safetensors", index_file_name], options)
    if path.name == index_file_name:
        for shard_file_name in sorted(set(json.loads(path.read_bytes())["weight_map"].values())):
            resolve_checkpoint_file(repo_id, [shard_file_name], options)
