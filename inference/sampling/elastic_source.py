"""The informed source distribution: elastic-network motion at the predicted amplitude, as a self-avoiding chain."""

import numpy as np
import torch
from scipy.spatial import KDTree

from kinemol.inference.sampling.chain_constraints import ChainConstraintSolver
from kinemol.inference.sampling.elastic_network import exponentiate_twists
from kinemol.inference.sampling.noise import Generators, draw_normal_noise
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor, compute_rms_translation
from kinemol.protein import residue_constants
from kinemol.protein.flow_state import RESIDUE_FRAME_SLOT_COUNT, pack_flow_state
from kinemol.protein.residue_frames import CHI1_INDEX, OMEGA_INDEX, get_torsion_mask
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, DeviceArray, convert_like, convert_to_float32, get_namespace
from kinemol.utils.device import move_array

MAX_RMSF_ANGSTROM = 12.0
# On each sine and cosine of ω, φ, ψ and χ1 to χ4: wide enough for the flow to reach every rotamer in few steps.
TORSION_NOISE = np.repeat([0, 0.1, 0.1, 0.5, 0.5, 0.5, 0.5], 2).astype(np.float32)
_CALIBRATION_SAMPLE_COUNT = 48
_LIGAND_BOND_ANGSTROM = 2.7


class ElasticSource:
    """Displacements whose directions and correlations come from the elastic network.

    Args:
        feature_extractor: Holds the structure, its elastic network and pilot samples.
        rmsf_angstrom: The target amplitude of each residue, which saturates at `MAX_RMSF_ANGSTROM`.
    """

    def __init__(self, feature_extractor: ResidueFeatureExtractor, rmsf_angstrom: Array) -> None:
        self.structure = feature_extractor.structure
        self.rmsf_angstrom = rmsf_angstrom / (1 + (rmsf_angstrom / MAX_RMSF_ANGSTROM) ** 4) ** 0.25
        self.free_slot_mask = get_free_slot_mask(self.structure)
        self._network = feature_extractor.elastic_network
        self._constraint_solver = ChainConstraintSolver(self.structure)
        self._residue_scales = np.ones((len(self.structure), 1))
        self._calibrate_scales(feature_extractor)

    def _calibrate_scales(self, feature_extractor: ResidueFeatureExtractor) -> None:
        pilot_twists = feature_extractor.pilot_twists
        smoothing_matrix = feature_extractor.build_chain_smoothing_matrix(0.8)
        for _ in range(3):  # rescaling moves the frame of superposition, so the scales are found by iteration
            ratios = self.rmsf_angstrom / compute_rms_translation(self._scale_twists(pilot_twists))
            self._residue_scales[:, 0] *= np.exp(smoothing_matrix @ np.log(ratios).clip(-2, 1.5))

        # A constrained chain moves less than the linear model, most of all in tails. Measure the deficit and
        # compensate for it. Comparing the two on the same few samples cancels most of the sampling error.
        twists = pilot_twists[:_CALIBRATION_SAMPLE_COUNT]
        twists = twists - twists.mean(axis=0)
        subset_rmsf = compute_rms_translation(self._scale_twists(twists))
        target_rmsf = subset_rmsf * self.rmsf_angstrom / compute_rms_translation(self._scale_twists(pilot_twists))
        for _ in range(2):
            translations = self._convert_twists_to_states(self._scale_twists(twists))[..., 4:7]
            actual_twists = np.pad(translations, ((0, 0), (0, 0), (3, 0)))
            actual_twists = self._network.remove_rigid_motion(actual_twists - actual_twists.mean(axis=0))
            ratios = target_rmsf / compute_rms_translation(actual_twists)
            self._residue_scales[:, 0] *= np.exp(smoothing_matrix @ np.log(ratios).clip(-0.4, 0.4))

    def _scale_twists(self, twists: DeviceArray) -> DeviceArray:
        return self._network.remove_rigid_motion(twists * convert_like(self._residue_scales, twists))

    def _convert_twists_to_states(self, twists: DeviceArray) -> DeviceArray:
        xp = get_namespace(twists)
        twists = convert_to_float32(twists)
        torsions = xp.broadcast_to(convert_like(self.structure.torsions, twists), (*twists.shape[:2], 7, 2))
        # Beyond about a radian a screw motion curves back, and a tail would move less for a larger scale.
        twists[..., :3] /= xp.sqrt(1 + (twists[..., :3] ** 2).sum(axis=-1, keepdims=True))
        quaternions, translations = exponentiate_twists(twists)
        return self._constraint_solver.enforce_chain_constraints(pack_flow_state(quaternions, translations, torsions))

    def sample_flow_states(self, generators: Generators, device: torch.device | None = None) -> DeviceArray:
        """Return one (residues, 21) state with the input's χ from each of `generators`; on `device`, if given."""
        noise = move_array(draw_normal_noise(generators, self._network.gaussian.size), device)
        return self._convert_twists_to_states(self._scale_twists(self._network.sample_twists(noise)))


def build_initial_flow_state(
    source_states: DeviceArray, input_state: Array, free_slot_mask: Array, noise: DeviceArray
) -> DeviceArray:
    """Return the states at which the flow starts.

    The source's residue frames are hidden, because they would tell the network where each path began and collapse
    the flow.

    Args:
        source_states: Samples of the source, (..., residues, 21).
        input_state: The input's own state, which fills the slots outside `free_slot_mask`.
        free_slot_mask: The slots that the flow may change, (residues, 21).
        noise: Standard normal numbers for the torsion slots, (..., residues, 14).
    """
    xp = get_namespace(source_states)
    noisy_states = xp.asarray(source_states, copy=True)
    noisy_states[..., RESIDUE_FRAME_SLOT_COUNT:] += convert_like(TORSION_NOISE, source_states) * noise
    is_free = xp.asarray(free_slot_mask, device=source_states.device)
    return xp.where(is_free, noisy_states, convert_like(input_state, source_states))


def get_free_slot_mask(structure: Structure) -> Array:
    """Return the (residues, 21) mask of the slots of `structure` that the flow may change: φ, ψ and χ.

    It excludes D-residues, and side chains that are cross-linked or bound to a metal or a ligand.
    """
    xyz, _, _ = structure.atoms_with_ligands
    protein_xyz, ligand_xyz = np.split(xyz, [len(structure.atoms_angstrom)])
    is_bound = np.isfinite(KDTree(ligand_xyz).query(protein_xyz, distance_upper_bound=_LIGAND_BOND_ANGSTROM)[0])
    is_bound[structure.crosslinks] = True
    is_bound &= np.nonzero(structure.atom_mask)[1] >= residue_constants.CB
    is_free = get_torsion_mask(structure.aatype, structure.is_bonded_to_previous) & ~structure.is_d_residue[:, None]
    is_free[:, OMEGA_INDEX] = False
    is_free[structure.atom_residue_indices[is_bound], CHI1_INDEX:] = False
    return np.pad(is_free.repeat(2, axis=1), ((0, 0), (RESIDUE_FRAME_SLOT_COUNT, 0)))
