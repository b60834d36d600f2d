"""The config of a MarS-FM checkpoint: its architecture, sampling settings and input domain."""

from typing import Annotated, Any, ClassVar

from transformers import PreTrainedConfig

from kinemol.configs.validation import (
    NonNegativeInt,
    Number,
    PositiveInt,
    PositiveNumber,
    require_one_of,
    validate_fields,
    validate_format_version,
)
from kinemol.utils.errors import KinemolError

SOLVERS = ("euler", "midpoint", "rk4", "adams", "dopri5")
SOURCE_DISTRIBUTIONS = ("gaussian", "elastic")
_FORMAT_VERSION = 1


class MarsFMConfig(PreTrainedConfig):
    """The config of `MarsFM`. The defaults describe the released checkpoint, `valencelabs/mars-fm`.

    Attributes:
        format_version: The version of the stored format.
        embed_dim: The number of hidden channels, a multiple of 2 × `mha_heads`.
        num_layers: The number of trunk blocks, and also of main blocks.
        mha_heads: The number of rotary attention heads.
        ipa_heads: The number of invariant point attention (IPA) heads.
        ipa_head_dim: The number of scalar channels in each IPA head.
        ipa_qk: The number of query and key points in each IPA head.
        ipa_v: The number of value points in each IPA head.
        abs_pos_emb: Whether to add an absolute position embedding.
        crop: The training length in residues. With `abs_pos_emb` it is the only accepted length.
        window: The attention radius along the chain, in residues. None attends to all residues.
        ipa_neighbours: The number of nearest residues that IPA attends to. None attends to all residues.
        n_site_features: The number of per-residue structural features that the trunk reads.
        n_amplitude_features: The number of per-residue features that the amplitude regression reads.
        anchored: Whether flow states are relative to a stored structure of `crop` residues, instead of the start.
        shift_scale_angstrom: The unit of an anchored model's translations, in Å.
        source: The source distribution of the flow, "gaussian" or "elastic".
        solver: The ODE solver, one of `SOLVERS`.
        solver_steps: The number of steps of a fixed-step solver.
        first_generation: The fraction of frames drawn from the input structure. The rest are drawn from those frames.
        burn_in: If above 0, frames come from Markov chains that first run this many steps, and frame counts are
            populations.
        frames_per_chain: The number of frames taken from each Markov chain.
        bfloat16: Whether to compute in bfloat16 on hardware that supports it.
        temperature_kelvin: The default temperature, in K.
        temperature_range_kelvin: The lowest and highest accepted temperature, in K. None accepts only
            `temperature_kelvin`.
        lag_ns: The time between a start structure and a frame drawn from it, in ns, or None if there is none.
        sequences: The accepted one-letter sequences. None accepts any sequence.
        single_chain: Whether the input must be one unbroken chain.
        min_residues: The minimum number of residues.
        max_residues: The maximum number of residues.
        scope: What the samples represent, as shown to users.

    Raises:
        KinemolError: If a field has the wrong type, is out of range or conflicts with another.
    """

    model_type: ClassVar[str] = "marsfm"
    format_version: int = _FORMAT_VERSION

    # Architecture. The names up to `crop` are those of the released checkpoint's hyperparameters.
    embed_dim: PositiveInt = 384
    num_layers: int = 5
    mha_heads: PositiveInt = 16
    ipa_heads: int = 4
    ipa_head_dim: int = 32
    ipa_qk: int = 8
    ipa_v: int = 8
    abs_pos_emb: bool = False
    crop: int = 256
    window: int | None = None
    ipa_neighbours: int | None = None
    n_site_features: int = 0
    n_amplitude_features: int = 0
    anchored: bool = False
    shift_scale_angstrom: Number = 1.0

    # Sampling
    source: Annotated[str, require_one_of(SOURCE_DISTRIBUTIONS)] = "gaussian"
    solver: Annotated[str, require_one_of(SOLVERS)] = "adams"
    solver_steps: PositiveInt = 36
    first_generation: PositiveNumber = 0.4
    burn_in: NonNegativeInt = 0
    frames_per_chain: PositiveInt = 5
    bfloat16: bool = True

    # Domain
    temperature_kelvin: Number = 450.0
    temperature_range_kelvin: list[Number] | None = None
    lag_ns: Number | None = None
    sequences: list[str] | None = None
    single_chain: bool = True
    min_residues: int = 4
    max_residues: int = 2000
    scope: str = "One unbroken chain at 450 K, where unfolding is expected. Frame counts are not populations."

    def __post_init__(self, **kwargs: Any) -> None:
        validate_format_version(self.format_version, _FORMAT_VERSION)
        validate_fields(self, MarsFMConfig, allow_equal_values=True)
        if self.embed_dim % (2 * self.mha_heads):
            raise KinemolError(
                f"embed_dim must be a multiple of 2 × mha_heads = {2 * self.mha_heads}, because the rotary embedding "
                f"rotates channels in pairs, got {self.embed_dim}."
            )
        if self.first_generation > 1:
            raise KinemolError(f"first_generation must be at most 1, got {self.first_generation}.")
        if self.source == "elastic" and (self.first_generation < 1 or self.burn_in or self.anchored):
            raise KinemolError(
                "source='elastic' needs first_generation=1, burn_in=0 and anchored=False, "
                f"got {self.first_generation}, {self.burn_in} and {self.anchored}."
            )
        super().__post_init__(**kwargs)
