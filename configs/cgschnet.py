"""The config of a CGSchNet checkpoint: its architecture, integrator settings and input domain."""

from typing import Annotated, Any, ClassVar

from transformers import PreTrainedConfig

from kinemol.configs.validation import (
    NonNegativeNumber,
    Number,
    PositiveInt,
    PositiveNumber,
    require_at_least,
    require_greater_than,
    validate_fields,
    validate_format_version,
)
from kinemol.utils.errors import KinemolError

MIN_BEAD_COUNT = 4  # one dihedral
_AMINO_ACID_COUNT = 20
_FORMAT_VERSION = 1


class CGSchNetConfig(PreTrainedConfig):
    """The config of `CGSchNet`. The default architecture is the usual one for Cα models.

    Attributes:
        format_version: The version of the stored format.
        width: The number of features of each bead.
        num_layers: The number of interaction blocks.
        n_basis: The number of radial basis functions.
        cutoff_angstrom: The distance beyond which beads do not interact, in Å.
        dihedral_order: The number of harmonics in the dihedral prior.
        chiral: Whether the network also reads the signed volume of every four consecutive beads.
        by_position: Whether each residue of the single sequence is a bead type. Otherwise each amino acid is one.
        mass_dalton: The mass of each bead, in Da.
        step_fs: The time step of the Langevin integrator, in fs.
        friction_per_ps: The Langevin friction coefficient, in 1/ps.
        temperature_kelvin: The single temperature at which the learned free energy holds, in K.
        noise_angstrom: The standard deviation of the denoising noise in training, in Å.
        sequences: The accepted one-letter sequences. None accepts any sequence.
        max_residues: The maximum number of residues in a chain.

    Raises:
        KinemolError: If a field has the wrong type or is out of range.
    """

    model_type: ClassVar[str] = "cgschnet"
    format_version: int = _FORMAT_VERSION

    # Architecture
    width: Annotated[int, require_at_least(2)] = 128
    num_layers: PositiveInt = 4
    n_basis: Annotated[int, require_at_least(2)] = 18
    cutoff_angstrom: Annotated[Number, require_greater_than(5)] = 12.0
    dihedral_order: PositiveInt = 4
    chiral: bool = False
    by_position: bool = False

    # Dynamics
    mass_dalton: PositiveNumber = 110.0
    step_fs: PositiveNumber = 10.0
    friction_per_ps: NonNegativeNumber = 1.0

    # Domain
    temperature_kelvin: Number = 300.0
    noise_angstrom: Number = 0.0
    sequences: list[str] | None = None
    max_residues: int = 2000

    def __post_init__(self, **kwargs: Any) -> None:
        validate_format_version(self.format_version, _FORMAT_VERSION)
        validate_fields(self, CGSchNetConfig, allow_equal_values=True)
        sequence_count = len(self.sequences or ())
        if self.by_position and sequence_count != 1:
            raise KinemolError(f"by_position needs exactly one entry in sequences, got {sequence_count}.")
        super().__post_init__(**kwargs)

    @property
    def bead_type_count(self) -> int:
        """The number of rows in the embedding and in the tables of the priors."""
        return len(self.sequences[0]) if self.by_position and self.sequences else _AMINO_ACID_COUNT
