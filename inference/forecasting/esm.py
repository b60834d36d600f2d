"""Per-residue ESM-2 embeddings, computed by fair-esm from the Hub's weights and cached on disk for each sequence."""

import functools
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from kinemol.modeling.hub import CONFIG_FILE_NAME, resolve_checkpoint_file
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.modeling.safetensors_paths import alias_utf8_path
from kinemol.utils.errors import KinemolError
from kinemol.utils.filesystem import get_cache_directory, write_cache_entry
from kinemol.utils.hashing import hash_content

# From the tensor names in transformers' checkpoints to fair-esm's. The replacements apply in this order.
_TENSOR_NAME_REPLACEMENTS = {
    "esm.embeddings.word_embeddings": "embed_tokens",
    "esm.encoder.layer.": "layers.",
    "attention.self.query": "self_attn.q_proj",
    "attention.self.key": "self_attn.k_proj",
    "attention.self.value": "self_attn.v_proj",
    "attention.self.rotary_embeddings": "self_attn.rot_emb",
    "attention.output.dense": "self_attn.out_proj",
    "attention.LayerNorm": "self_attn_layer_norm",
    "intermediate.dense": "fc1",
    "output.dense": "fc2",
    "LayerNorm": "final_layer_norm",
    "esm.encoder.": "",
    ".gamma": ".weight",
    ".beta": ".bias",
}
_OPTIONAL_TENSOR_NAMES = ("lm_head", "contact_head", "inv_freq")  # the heads are unused, and inv_freq is computed


def _convert_tensor_name(name: str) -> str:
    for transformers_part, fair_esm_part in _TENSOR_NAME_REPLACEMENTS.items():
        name = name.replace(transformers_part, fair_esm_part)
    return name


@functools.lru_cache(maxsize=1)
def _load_language_model(model_name: str) -> Any:
    import esm

    try:
        config_path = resolve_checkpoint_file(model_name, [CONFIG_FILE_NAME], {})
        weights_path = resolve_checkpoint_file(model_name, ["model.safetensors"], {})
    except KinemolError as error:
        raise KinemolError(f"A new sequence needs ESM-2, which is downloaded once. {error.cause}") from error
    config = json.loads(config_path.read_text(encoding="utf-8"))
    with alias_utf8_path(weights_path) as alias:
        weights = {_convert_tensor_name(name): tensor for name, tensor in load_file(alias).items()}
    with torch.random.fork_rng(devices=[]):
        model = esm.ESM2(
            num_layers=config["num_hidden_layers"],
            embed_dim=config["hidden_size"],
            attention_heads=config["num_attention_heads"],
            alphabet="ESM-1b",
            token_dropout=config["token_dropout"],
        )
    for tensor_name in model.load_state_dict(weights, strict=False).missing_keys:
        if not any(optional_name in tensor_name for optional_name in _OPTIONAL_TENSOR_NAMES):
            raise KinemolError(f"{model_name} is not an ESM-2 checkpoint: the tensor {tensor_name} is missing.")
    return model.eval()


def compute_chain_embedding(sequence: str, model_name: str) -> Tensor:
    """Return the last layer of ESM-2 for one chain, with shape (residue_count, esm_dim).

    Args:
        sequence: The one-letter amino acid sequence.
        model_name: The Hub id or directory of the ESM-2 checkpoint.

    Raises:
        KinemolError: If the embedding is not cached and the checkpoint cannot be loaded.
    """
    cache_key = f"{model_name} {sequence}".encode(errors="surrogateescape")
    cache_path = get_cache_directory() / "esm" / f"{hash_content(cache_key)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return torch.from_numpy(np.load(cache_path))
    model = _load_language_model(model_name)
    _, _, tokens = model.alphabet.get_batch_converter()([("", sequence)])
    with torch.no_grad():
        representations = model(tokens, repr_layers=[model.num_layers])["representations"]
    embedding = representations[model.num_layers][0, 1:-1]  # without the start and end tokens
    write_cache_entry(cache_path, lambda temporary_path: np.save(temporary_path, embedding.numpy()))
    return embedding


def esm_embeddings(model: MolJEPAWorld, sequences: str | Sequence[str]) -> Tensor:
    """Return the `esm_emb` argument for one protein, with shape (1, residue_count, esm_dim), on the model's device.

    Args:
        model: The model, whose stored embeddings are used for the chains that it was trained on.
        sequences: The one-letter sequence of the single chain, or of each chain.

    Raises:
        KinemolError: If a chain needs ESM-2 and it cannot be loaded.
    """
    config = model.config
    if isinstance(sequences, str):
        sequences = [sequences]
    chains = [sequence.upper() for sequence in sequences]
    embeddings: dict[str, Tensor] = {}
    if config.stored_residues:
        chain_lengths = [len(chain) for chain in config.chain_sequences]
        embeddings.update(zip(config.chain_sequences, model.stored_embeddings.cpu().split(chain_lengths), strict=True))
    for chain in chains:
        if chain not in embeddings:
            embeddings[chain] = compute_chain_embedding(chain, config.esm_model)
    return torch.cat([embeddings[chain] for chain in chains])[None].to(model.device)
