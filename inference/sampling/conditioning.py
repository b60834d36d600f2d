"""The network's conditioning on a start structure, for each kind of source."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from kinemol.inference.sampling.elastic_source import ElasticSource
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.modeling.marsfm.network import MarsFMConditioning
from kinemol.protein.flow_state import FLOW_STATE_SIZE, build_identity_flow_state, encode_flow_state
from kinemol.protein.residue_frames import compute_residue_frames, compute_torsions
from kinemol.protein.structure import Structure
from kinemol.protein.superposition import centre_on_calpha, superpose_atom14_frames
from kinemol.utils.arrays import Array

_MAX_NEIGHBOUR_DISTANCE_ANGSTROM = 30.0


def to_float_tensor(values: Array) -> Tensor:
    """Return a float32 copy of `values` on the CPU."""
    return torch.tensor(values, dtype=torch.float32)


def build_elastic_conditioning(
    model: MarsFM, feature_extractor: ResidueFeatureExtractor, temperature_kelvin: float, simulated: bool = False
) -> tuple[ElasticSource, MarsFMConditioning]:
    """Return the elastic source of one structure, and the conditioning of the flow that refines it.

    Args:
        model: A model with the elastic source, whose amplitude regression scales the source.
        feature_extractor: Holds the structure and its elastic network.
        temperature_kelvin: Sets the amplitude.
        simulated: As for `ResidueFeatureExtractor.compute_site_features`.
    """
    assert model.amplitude is not None and model.config.ipa_neighbours is not None
    amplitude_features = to_float_tensor(feature_extractor.amplitude_features).to(model.device)
    source = ElasticSource(feature_extractor, model.amplitude(amplitude_features, temperature_kelvin).cpu().numpy())
    structure = feature_extractor.elastic_network.structure
    calpha_xyz = structure.frames.origin
    _, neighbour_indices = KDTree(calpha_xyz).query(
        calpha_xyz, k=model.config.ipa_neighbours, distance_upper_bound=_MAX_NEIGHBOUR_DISTANCE_ANGSTROM
    )
    neighbour_indices = np.where(neighbour_indices < len(structure), neighbour_indices, neighbour_indices[:, :1])
    return source, MarsFMConditioning(
        aatype=torch.tensor(structure.aatype)[None],
        segment_ids=torch.tensor(structure.segment_ids)[None],
        rotation=to_float_tensor(structure.frames.rotation)[None],
        origin=to_float_tensor(calpha_xyz)[None],
        start_flow_state=to_float_tensor(build_identity_flow_state(structure.torsions))[None],
        site_features=to_float_tensor(feature_extractor.compute_site_features(source.rmsf_angstrom, simulated))[None],
        neighbour_indices=torch.tensor(neighbour_indices)[None],
    )


def build_gaussian_conditioning(structure: Structure, xyz: Array) -> MarsFMConditioning:
    """Condition on the conformations `xyz` of `structure`, (starts, residues, 14, 3) in Å.

    They are centred first, since the first φ depends on the origin.
    """
    xyz = centre_on_calpha(xyz)
    residue_frames = compute_residue_frames(xyz)
    torsions = compute_torsions(xyz, structure.aatype, structure.is_bonded_to_previous)
    return MarsFMConditioning(
        aatype=torch.tensor(structure.aatype).expand(len(xyz), -1),
        segment_ids=torch.tensor(structure.segment_ids).expand(len(xyz), -1),
        rotation=to_float_tensor(residue_frames.rotation),
        origin=to_float_tensor(residue_frames.origin),
        start_flow_state=to_float_tensor(build_identity_flow_state(torsions)),
    )


class AnchoredStateEncoder:
    """Flow states relative to the anchor that `model` stores, where the paper's are relative to the start.

    A small network then sees every conformation of its protein in one coordinate system, and learns them from far
    less training. The start enters as its own state in that system, so the trunk is the same for every start.
    """

    def __init__(self, model: MarsFM, structure: Structure) -> None:
        assert model.anchor is not None
        self._structure = structure
        self._anchor_xyz = model.anchor.cpu().numpy()
        self._slot_scales = np.ones(FLOW_STATE_SIZE, dtype=np.float32)
        self._slot_scales[4:7] = model.config.shift_scale_angstrom
        self._anchor_conditioning = build_gaussian_conditioning(structure, self._anchor_xyz[None])
        self.residue_frames = compute_residue_frames(self._anchor_xyz)

    def encode(self, xyz: Array) -> Array:
        """Return the (frames, residues, 21) states of `xyz` (frames, residues, 14, 3), in the network's units."""
        xyz = superpose_atom14_frames(xyz, self._anchor_xyz)
        torsions = self._structure.compute_torsions(xyz)
        return encode_flow_state(self.residue_frames, compute_residue_frames(xyz), torsions) / self._slot_scales

    def unscale_flow_states(self, flow_states: Array) -> Array:
        """Convert the translations of `flow_states` from the network's units to Å."""
        return flow_states * self._slot_scales

    def build_conditioning(self, start_states: Array) -> MarsFMConditioning:
        """Condition on the encoded `start_states`, (starts, samples, residues, 21)."""
        conditioning = self._anchor_conditioning.map_tensors(
            lambda tensor: tensor.expand(len(start_states), *tensor.shape[1:])
        )
        return replace(conditioning, start_flow_state=to_float_tensor(start_states))
