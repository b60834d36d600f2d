"""An elastic network on heavy atoms in which each residue is a rigid body, and exact samples from it.

A residue's motion is a twist: a rotation vector about its Cα, then the translation of its Cα, both in its own residue
frame. Working in these frames makes the samples of one seed rotate with the input.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from kinemol.inference.sampling.sparse_gaussian import SparseGaussian
from kinemol.kernels.elastic_network import compute_spring_jacobian
from kinemol.protein import residue_constants
from kinemol.protein.structure import CONTACT_CUTOFF_ANGSTROM, Structure
from kinemol.utils.arrays import Array, DeviceArray, convert_like, get_namespace

SPRING_CUTOFF_ANGSTROM = 6.5
SPRING_DECAY_ANGSTROM = 0.7
PEPTIDE_STIFFNESS = 100.0  # in units of a spring at 3 Å
TETHER_STIFFNESS = 1e-4  # holds what no spring does, so that the matrix can be factorised


class _RigidMotionBasis(NamedTuple):
    """The six rigid motions of one connected component."""

    residue_indices: Array
    twists: Array  # (6 × residues, 6)
    pseudoinverse: Array  # (6, 6 × residues), weighted towards the translations of trusted residues


def _list_peptide_springs(structure: Structure) -> Array:
    """Return the (springs, 2) atom pairs that keep each peptide plane rigid."""
    bonded_indices = np.flatnonzero(structure.is_bonded_to_previous)
    previous_atoms = structure.atom_index[bonded_indices - 1]
    next_atoms = structure.atom_index[bonded_indices]
    return np.concatenate(
        [
            np.column_stack([previous_atoms[:, previous_slot], next_atoms[:, next_slot]])
            for previous_slot in (residue_constants.CA, residue_constants.C)
            for next_slot in (residue_constants.N, residue_constants.CA)
        ]
    )


class ElasticNetwork:
    """The network of `structure`. Ligands, metals and nucleotides are rigid bodies too.

    Attributes:
        structure: The input, with its assemblies moved apart so that no spring joins them.
        spring_indices: The two rigid bodies of each spring, (springs, 2). Protein residues come first.
        spring_lengths_angstrom: The rest length of each spring.
        gaussian: The distribution of all twists.
        component_ids: The connected component of each residue in the contact graph.
    """

    def __init__(self, structure: Structure) -> None:
        structure = structure.separate_assemblies()
        self.structure = structure
        self.residue_frames = structure.frames
        xyz, body_indices, host_residue_indices = structure.atoms_with_ligands
        body_count = body_indices.max() + 1
        first_atom_indices = np.unique(body_indices, return_index=True)[1]
        body_origins = np.concatenate([self.residue_frames.origin, xyz[first_atom_indices[len(structure) :]]])
        body_rotations = self.residue_frames.rotation[host_residue_indices[first_atom_indices]]

        atom_pairs = KDTree(xyz).query_pairs(SPRING_CUTOFF_ANGSTROM, output_type="ndarray")
        atom_pairs = atom_pairs[body_indices[atom_pairs[:, 0]] != body_indices[atom_pairs[:, 1]]]
        self.spring_indices = body_indices[atom_pairs]
        self.spring_lengths_angstrom = np.linalg.norm(xyz[atom_pairs[:, 0]] - xyz[atom_pairs[:, 1]], axis=1)
        stiffness = np.exp((3.0 - np.maximum(self.spring_lengths_angstrom, 1.3)) / SPRING_DECAY_ANGSTROM)
        peptide_pairs = _list_peptide_springs(structure)
        atom_pairs = np.concatenate([atom_pairs, peptide_pairs])
        stiffness = np.append(stiffness, [PEPTIDE_STIFFNESS] * len(peptide_pairs))

        values, columns = compute_spring_jacobian(
            xyz, atom_pairs, stiffness, body_indices, body_origins, body_rotations
        )
        row_starts = np.arange(0, 12 * len(atom_pairs) + 1, 12)
        jacobian = sparse.csr_array((values, columns, row_starts), shape=(len(atom_pairs), 6 * body_count))
        tethers = np.tile(np.repeat([TETHER_STIFFNESS * 100, TETHER_STIFFNESS], 3), body_count)
        self.gaussian = SparseGaussian(jacobian.T @ jacobian + sparse.diags_array(tethers))

        contacts = self.spring_indices[self.spring_lengths_angstrom < CONTACT_CUTOFF_ANGSTROM].T
        contact_graph = sparse.coo_array((np.ones(contacts.shape[1]), tuple(contacts)), shape=(body_count, body_count))
        self.component_ids = connected_components(contact_graph, directed=False)[1][: len(structure)]

    def sample_twists(self, noise: DeviceArray) -> DeviceArray:
        """Return (samples, residues, 6) twists without rigid motion, from (samples, gaussian.size) normal `noise`."""
        body_twists = self.gaussian.transform(noise).reshape(len(noise), -1, 6)
        return self.remove_rigid_motion(body_twists[:, : len(self.structure)])

    @cached_property
    def _rigid_motion_bases(self) -> list[_RigidMotionBasis]:
        bases = []
        for component_id in np.unique(self.component_ids):
            residue_indices = np.flatnonzero(self.component_ids == component_id)
            inverse_rotations = self.residue_frames.rotation[residue_indices].swapaxes(1, 2)
            origins = self.residue_frames.origin[residue_indices]
            lever_arms = origins - origins.mean(axis=0)
            twists = np.zeros((len(residue_indices), 6, 6))
            twists[:, :3, :3] = twists[:, 3:, 3:] = inverse_rotations
            twists[:, 3:, :3] = inverse_rotations @ np.cross(lever_arms[:, None], np.eye(3))
            is_trusted = self.structure.superposition_mask[residue_indices]
            residue_weights = is_trusted if is_trusted.sum() >= 3 else np.ones(len(residue_indices))
            # The small weight on rotations determines components of one or two residues.
            weights = np.outer(residue_weights, np.repeat([1e-2, 1.0], 3))
            pseudoinverse = np.linalg.pinv((twists * weights[..., None]).reshape(-1, 6)) * weights.ravel()
            bases.append(_RigidMotionBasis(residue_indices, twists.reshape(-1, 6), pseudoinverse))
        return bases

    def remove_rigid_motion(self, twists: DeviceArray) -> DeviceArray:
        """Return (samples, residues, 6) `twists` without each component's least-squares rigid motion."""
        twists = get_namespace(twists).asarray(twists, copy=True)
        for basis in self._rigid_motion_bases:
            component_twists = twists[:, basis.residue_indices].reshape(len(twists), -1)
            coefficients = component_twists @ convert_like(basis.pseudoinverse.T, twists)
            rigid_twists = coefficients @ convert_like(basis.twists.T, twists)
            twists[:, basis.residue_indices] -= rigid_twists.reshape(len(twists), -1, 6)
        return twists


def exponentiate_twists(twists: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """Return the quaternions and translations of the screw motions that (..., 6) `twists` generate in unit time.

    Residues that share a twist stay rigid however far they rotate, where a linear displacement would stretch them.
    """
    xp = get_namespace(twists)
    rotation_vectors = twists[..., :3]
    translations = twists[..., 3:]
    angles = xp.sqrt((rotation_vectors**2).sum(axis=-1, keepdims=True) + 1e-12)
    axes = rotation_vectors / angles
    tangential = xp.linalg.cross(axes, translations)
    radial = xp.linalg.cross(axes, tangential)
    translations = translations + (1 - xp.cos(angles)) / angles * tangential + (1 - xp.sin(angles) / angles) * radial
    return xp.concatenate([xp.cos(angles / 2), xp.sin(angles / 2) * axes], axis=-1), translations
