"""The config of a MolJEPA-World checkpoint: its architecture, time unit and trained heads."""

import re
from typing import Annotated, Any, ClassVar

from transformers import PreTrainedConfig

from kinemol.configs.validation import (
    PositiveInt,
    PositiveNumber,
    require_at_least,
    require_one_of,
    validate_fields,
    validate_format_version,
)

PRST_CORRECTIONS = ("none", "round1", "round2")
MIN_RESIDUES = 4
MAX_RESIDUES = 1000
_FORMAT_VERSION = 2

# The identifiers in `trained_heads`, besides those from `format_displacement_head_id`.
DISTOGRAM_HEAD = "distogram"
DESCRIPTORS_HEAD = "descriptors"
FORCES_HEAD = "forces"
ELECTROSTATICS_HEAD = "electrostatics"
PRST_HEAD = "prst"


def format_displacement_head_id(frame_count: float) -> str:
    """Return the identifier in `trained_heads` of the displacement head for a horizon of `frame_count` frames."""
    return f"displacement_{frame_count:g}"


def _migrate_head_id(description: str) -> str:
    """Convert an entry of `trained_heads` from format 1, which stored English descriptions."""
    match = re.fullmatch(r"a displacement of (\d+) frames", description)
    if match:
        return format_displacement_head_id(int(match[1]))
    return {"the distogram": DISTOGRAM_HEAD, "a PRST correction": PRST_HEAD}.get(description, description)


class MolJEPAConfig(PreTrainedConfig):
    """The config of `MolJEPAWorld`. The defaults have the parameter count of the MolJEPA-World model card.

    Attributes:
        format_version: The version of the stored format. Earlier versions are migrated on construction.
        embed_dim: The number of channels of each residue's embedding.
        hidden_dim: The number of hidden channels of the edge and node networks.
        num_layers: The number of EGNN layers.
        neighbours: The number of nearest residues that send messages to each residue.
        pool_heads: The number of attention pooling heads.
        head_width: The number of hidden channels of the pooling network and the decoder.
        complex_modes: The number of complex eigenvalue pairs of the Koopman operator, each with two latent channels.
        real_modes: The number of real eigenvalues of the Koopman operator, each with one latent channel.
        experts: The number of nonlinear experts in the Koopman operator.
        expert_rank: The rank of each expert.
        esm_model: The Hub id or directory of the ESM-2 checkpoint.
        esm_dim: The number of channels of each residue's ESM-2 embedding.
        step_ns: The duration of one frame of `advance`, in ns.
        block_frames: The interval between PRST corrections, in frames.
        v2_frames: The horizon of each displacement head, in frames.
        prst: The correction that `advance` applies, one of `PRST_CORRECTIONS`.
        trained_heads: The heads that had training targets: "distogram", "descriptors", "forces", "electrostatics",
            "prst", and "displacement_N" for N in `v2_frames`.
        proteins: The training proteins, each with "sequences" (one for each chain) and "temperature_kelvin" (in K).
        stored_residues: The number of residues in `chain_sequences` if the checkpoint stores their ESM-2 embeddings,
            and otherwise 0.
        adapted_residues: If above 0, the residue count of the one protein for which a linear adapter transforms the
            latent and the distances.

    Raises:
        KinemolError: If a field has the wrong type or is out of range.
    """

    model_type: ClassVar[str] = "moljepa-world"
    format_version: int = _FORMAT_VERSION

    # Architecture
    embed_dim: PositiveInt = 64
    hidden_dim: PositiveInt = 128
    num_layers: PositiveInt = 3
    neighbours: PositiveInt = 16
    pool_heads: PositiveInt = 16
    head_width: Annotated[int, require_at_least(8)] = 640
    complex_modes: int = 12
    real_modes: PositiveInt = 8
    experts: PositiveInt = 3
    expert_rank: PositiveInt = 2
    esm_model: str = "facebook/esm2_t12_35M_UR50D"
    esm_dim: int = 480

    # Time
    step_ns: PositiveNumber = 0.275
    block_frames: PositiveInt = 20
    v2_frames: list[int] | tuple[int, ...] = (20, 40, 80, 120)
    prst: Annotated[str, require_one_of(PRST_CORRECTIONS)] = "none"

    # Set by training
    trained_heads: list[str] | tuple[str, ...] = ()
    proteins: list[dict[str, Any]] | None = None
    stored_residues: int = 0
    adapted_residues: int = 0

    def __post_init__(self, **kwargs: Any) -> None:
        validate_format_version(self.format_version, _FORMAT_VERSION)
        validate_fields(self, MolJEPAConfig, allow_equal_values=True)
        if self.format_version < _FORMAT_VERSION:
            self.trained_heads = [_migrate_head_id(description) for description in self.trained_heads]
            self.format_version = _FORMAT_VERSION
        super().__post_init__(**kwargs)

    @property
    def latent_dim(self) -> int:
        """The number of latent channels."""
        return 2 * self.complex_modes + self.real_modes

    @property
    def block_ns(self) -> float:
        """The interval between PRST corrections, in ns."""
        return self.step_ns * self.block_frames

    @property
    def chain_sequences(self) -> list[str]:
        """The distinct chain sequences of `proteins`, in the order of their stored embeddings."""
        return sorted({chain for protein in self.proteins or () for chain in protein["sequences"]})
