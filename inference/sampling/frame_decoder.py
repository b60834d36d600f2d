"""From flow states to atom coordinates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinemol.inference.sampling.noise import Generators
from kinemol.inference.sampling.projection import GeometryProjection
from kinemol.inference.sampling.proposals import ProposedStates
from kinemol.protein.flow_state import decode_flow_state, get_flow_state_torsions, normalize_flow_state_torsions
from kinemol.protein.residue_frames import ResidueFrames
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, DeviceArray, convert_like
from kinemol.utils.errors import KinemolError

_MAX_FLOW_STATE_VALUE = 1e4


class FrameChunk(NamedTuple):
    """Coordinates of shape (frames, atoms, 3) in Å, and which frames have no clash and no strained bond."""

    atoms: DeviceArray
    is_valid: Array


@dataclass(frozen=True)
class FrameDecoder:
    """Builds the atoms of proposed states, and projects them onto valid geometry.

    Attributes:
        structure: The input conformation.
        projection: None leaves the geometry as the network gave it.
        normalize_torsions: Scale each sine and cosine pair to length 1, which the reference sampler does not do.
    """

    structure: Structure
    projection: GeometryProjection | None
    normalize_torsions: bool

    def decode_states(self, proposed: ProposedStates, generators: Generators) -> FrameChunk:
        """Return the frames of `proposed`, on its own device. Repairs draw from each frame's generator.

        Raises:
            KinemolError: If a state is not finite.
        """
        structure = self.structure
        flow_states = proposed.flow_states
        if not (abs(flow_states) < _MAX_FLOW_STATE_VALUE).all():
            raise KinemolError(
                "The model gave coordinates that are not finite. Its weights are damaged or untrained.",
                parameter="model",
            )
        if self.normalize_torsions:
            flow_states = normalize_flow_state_torsions(flow_states)
        reference_frames = ResidueFrames(*(convert_like(array, flow_states) for array in proposed.reference_frames))
        xyz = decode_flow_state(reference_frames, flow_states, structure.aatype, structure.is_d_residue)
        if self.projection is None:
            atoms = xyz[:, *np.nonzero(structure.atom_mask)]
            is_valid = np.ones(len(xyz), dtype=bool)
        else:
            atoms, is_valid = self.projection(xyz, get_flow_state_torsions(flow_states), generators)
        return FrameChunk(atoms, is_valid)
