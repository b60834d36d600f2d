"""Opening the PyTorch Lightning container that the MarS-FM authors released, without running code from it."""

import argparse
import pickle
from pathlib import Path

import torch

from kinemol.configs.marsfm import MarsFMConfig
from kinemol.utils.errors import KinemolError

LIGHTNING_FILE_NAME = "mars_fm.ckpt"
_ARCHITECTURE_FIELDS = (
    "embed_dim",
    "num_layers",
    "mha_heads",
    "ipa_heads",
    "ipa_head_dim",
    "ipa_qk",
    "ipa_v",
    "abs_pos_emb",
    "crop",
)


def read_lightning_checkpoint(path: Path) -> tuple[MarsFMConfig, dict[str, torch.Tensor]]:
    """Return the config and weights in `path`: those that the original samples with, not their moving average.

    Raises:
        KinemolError: If the file is truncated, has another structure, or contains pickled objects that could run code.
    """
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            container = torch.load(path, map_location="cpu", weights_only=True)
        hyperparameters = vars(container["hyper_parameters"]["args"])
        weights = container["state_dict"]
    except pickle.UnpicklingError as error:
        raise KinemolError(
            f"{path.name} is not a checkpoint of tensors and plain settings, and opening it could run code.",
            "Give a directory written by save_pretrained, or the released mars_fm.ckpt.",
        ) from error
    except (RuntimeError, EOFError, OSError, LookupError, TypeError) as error:
        raise KinemolError(
            f"{path.name} is truncated, or is not a MarS-FM checkpoint.", "Download it again."
        ) from error
    config_fields = {name: hyperparameters[name] for name in _ARCHITECTURE_FIELDS if name in hyperparameters}
    return MarsFMConfig(**config_fields), weights
