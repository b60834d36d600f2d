"""Keeping the Cα trace of a displaced structure unbroken and self-avoiding."""

import numpy as np
from scipy import sparse

from kinemol.kernels.minimizer import MinimizerSettings, build_restraints, minimize_restraints
from kinemol.protein import residue_constants
from kinemol.protein.flow_state import decode_residue_frames, encode_flow_state, get_flow_state_torsions
from kinemol.protein.geometry import normalize_vectors
from kinemol.protein.residue_frames import PHI_INDEX, PSI_INDEX, ResidueFrames, compute_phi_psi, compute_residue_frames
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, DeviceArray, convert_like, get_namespace

_MINIMIZER_SETTINGS = MinimizerSettings(
    iteration_count=40,
    ramp_iteration_count=18,
    momentum=0.8,
    repulsion_stiffness=0.5,
    min_distance_ratio=0.9,
    max_tether_stretch_angstrom=3.0,
    skin_angstrom=3.0,
    clash_angstrom=0.0,
)
_BEAD_RADIUS_ANGSTROM = 3.3
_MIN_BEAD_DISTANCE_ANGSTROM = 4.0
_DISTANCE_STIFFNESS = 2.0
_TETHER_STIFFNESS = 0.25


def _build_distance_ranges(structure: Structure, calpha_xyz: Array) -> tuple[Array, Array]:
    """Return the restrained residue pairs (bonds, angles and cross-links), and their least and greatest distances."""
    bonded_indices = np.flatnonzero(structure.is_bonded_to_previous)
    angle_end_indices = bonded_indices[structure.is_bonded_to_previous[bonded_indices - 1]]
    pair_groups = [
        np.column_stack([bonded_indices - 1, bonded_indices]),
        np.column_stack([angle_end_indices - 2, angle_end_indices]),
        structure.atom_residue_indices[structure.crosslinks],
    ]
    bonds, angle_spans, crosslinks = (
        np.linalg.norm(np.diff(calpha_xyz[pairs], axis=1), axis=-1) for pairs in pair_groups
    )
    ranges = [
        np.hstack([bonds, bonds]),
        np.hstack([np.minimum(angle_spans, 5.3), np.maximum(angle_spans, 7.0)]),
        np.hstack([crosslinks - 0.5, crosslinks + 0.3]),
    ]
    return np.concatenate(pair_groups), np.vstack(ranges)


class ChainConstraintSolver:
    """Leads the Cα beads of `structure` to their targets gradually, so that a tail slides around the core."""

    def __init__(self, structure: Structure) -> None:
        residue_count = len(structure)
        centred_origins = structure.frames.origin - structure.frames.origin.mean(axis=0)
        self._structure = structure
        self._input_frames = ResidueFrames(
            structure.frames.rotation.astype(np.float32), centred_origins.astype(np.float32)
        )
        pairs, ranges = _build_distance_ranges(structure, self._input_frames.origin)
        exclusions = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(residue_count, residue_count))
        bead_sizes = np.tile([_BEAD_RADIUS_ANGSTROM, _MIN_BEAD_DISTANCE_ANGSTROM], (residue_count, 1))
        self._restraints = build_restraints(
            distance_indices=pairs,
            distance_parameters=np.hstack([ranges, np.tile([_DISTANCE_STIFFNESS, np.inf], (len(pairs), 1))]),
            dihedral_indices=np.zeros((0, 4), dtype=int),
            dihedral_parameters=np.zeros((0, 2)),
            spheres=np.column_stack([self._input_frames.origin, bead_sizes]),
            exclusions=exclusions + exclusions.T,
            tether_stiffness=np.full(residue_count, _TETHER_STIFFNESS),
            is_movable=np.ones(residue_count),
            repulsion_stiffness=_MINIMIZER_SETTINGS.repulsion_stiffness,
        )

    def enforce_chain_constraints(self, flow_states: DeviceArray) -> DeviceArray:
        """Return the states nearest to (frames, residues, 21) `flow_states` with a valid trace, and its φ and ψ."""
        xp = get_namespace(flow_states)
        structure = self._structure
        input_frames = ResidueFrames(*(convert_like(array, flow_states) for array in self._input_frames))
        target_frames = decode_residue_frames(input_frames, flow_states)
        initial_xyz = xp.broadcast_to(input_frames.origin, target_frames.origin.shape)
        no_dihedrals = flow_states[:, :0, :2]
        calpha_xyz, _ = minimize_restraints(
            initial_xyz, target_frames.origin, no_dihedrals, None, self._restraints, _MINIMIZER_SETTINGS
        )

        # N and C rotate with their residue, and then with the Cα-Cα axis of their peptide plane.
        bonded_indices = np.flatnonzero(structure.is_bonded_to_previous)
        rotations = target_frames.rotation @ input_frames.rotation.mT
        atom_offsets = convert_like(structure.xyz_angstrom[:, :3] - structure.frames.origin[:, None], flow_states)
        backbone = atom_offsets @ rotations.mT
        input_axes = normalize_vectors(input_frames.origin[bonded_indices] - input_frames.origin[bonded_indices - 1])
        final_axes = normalize_vectors(calpha_xyz[:, bonded_indices] - calpha_xyz[:, bonded_indices - 1])
        for residue_indices, slot in ((bonded_indices - 1, residue_constants.C), (bonded_indices, residue_constants.N)):
            rotated_axes = xp.einsum("frij,rj->fri", rotations[:, residue_indices], input_axes)
            backbone[:, residue_indices, slot] = _apply_minimal_rotation(
                backbone[:, residue_indices, slot], rotated_axes, final_axes
            )
        backbone += calpha_xyz[:, :, None]

        phi, psi = compute_phi_psi(backbone, structure.is_bonded_to_previous)
        torsions = xp.asarray(get_flow_state_torsions(flow_states), copy=True)
        torsions[:, bonded_indices, PHI_INDEX] = phi
        torsions[:, bonded_indices - 1, PSI_INDEX] = psi
        return encode_flow_state(input_frames, compute_residue_frames(backbone), torsions)


def _apply_minimal_rotation(vectors: DeviceArray, old_axes: DeviceArray, new_axes: DeviceArray) -> DeviceArray:
    """Rotate `vectors` by the least rotation from the unit vectors `old_axes` to `new_axes`, as two reflections."""
    for normals in (old_axes, normalize_vectors(old_axes + new_axes)):
        vectors = vectors - 2 * (vectors * normals).sum(axis=-1, keepdims=True) * normals
    return vectors
