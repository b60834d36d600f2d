"""Per-residue features of one structure: the inputs of the amplitude regression and of the flow's trunk."""

from functools import cached_property

import mdtraj
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from kinemol.inference.sampling.elastic_network import ElasticNetwork
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.protein import residue_constants, sidechains
from kinemol.protein.geometry import radians_to_sin_cos
from kinemol.protein.residue_frames import CHI1_INDEX, build_atoms
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array

AMPLITUDE_FEATURE_COUNT = 51
SITE_FEATURE_COUNT = 41
_PILOT_SAMPLE_COUNT = 256
_RESIDUE_CLASSES = ("G", "P", "AVILMC", "FWY")
_CHI1_GROUP = 4
_CHI2_GROUP = 5


def compute_rms_translation(twists: Array) -> Array:
    """Return each residue's root-mean-square translation in Å, from (samples, residues, 6) `twists`."""
    return np.sqrt((twists[..., 3:] ** 2).sum(axis=-1).mean(axis=0) + 1e-4)


def _build_averaging_matrix(pairs: Array, weights: Array, size: int) -> sparse.csr_array:
    upper_triangle = sparse.csr_array((weights, tuple(pairs.T)), shape=(size, size))
    matrix = upper_triangle + upper_triangle.T + sparse.eye_array(size)
    return sparse.diags_array(1 / matrix.sum(axis=1)) @ matrix


class ResidueFeatureExtractor:
    """The features of `structure`. None depends on a model's weights, on a seed, or on the structure's orientation.

    Attributes:
        elastic_network: The network of `structure`.
        pilot_twists: Fixed samples of that network, (samples, residues, 6).
    """

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.elastic_network = ElasticNetwork(structure)
        self._separated_structure = self.elastic_network.structure
        noise = np.random.default_rng(0).standard_normal((_PILOT_SAMPLE_COUNT, self.elastic_network.gaussian.size))
        self.pilot_twists = self.elastic_network.sample_twists(noise)

    def build_chain_smoothing_matrix(self, sigma_residues: float) -> sparse.csr_array:
        """Return the matrix of a Gaussian average of width `sigma_residues` along each backbone segment."""
        segment_ids = self.structure.segment_ids
        positions = np.arange(len(segment_ids)) + 100 * segment_ids
        pairs = KDTree(positions[:, None]).query_pairs(3 * sigma_residues, output_type="ndarray")
        weights = np.exp(-0.5 * (np.diff(pairs)[:, 0] / sigma_residues) ** 2)
        return _build_averaging_matrix(pairs, weights, len(segment_ids))

    def build_spatial_smoothing_matrix(self, sigma_angstrom: float) -> sparse.csr_array:
        """Return the matrix of a Gaussian average of width `sigma_angstrom` over Cα positions."""
        calpha_xyz = self._separated_structure.frames.origin
        pairs = KDTree(calpha_xyz).query_pairs(3 * sigma_angstrom, output_type="ndarray")
        squared_distances = ((calpha_xyz[pairs[:, 0]] - calpha_xyz[pairs[:, 1]]) ** 2).sum(axis=1)
        return _build_averaging_matrix(pairs, np.exp(-0.5 * squared_distances / sigma_angstrom**2), len(calpha_xyz))

    def _compute_local_contact_weights(self) -> Array:
        """Return each residue's summed contacts with the residues 2 to 4 positions away, as in turns and helices."""
        residue_count = len(self.structure)
        springs = self.elastic_network.spring_indices
        is_local = np.isin(np.abs(springs[:, 0] - springs[:, 1]), (2, 3, 4)) & (springs.max(axis=1) < residue_count)
        weights = np.exp(3 - np.maximum(self.elastic_network.spring_lengths_angstrom[is_local], 3))
        return np.bincount(springs[is_local].ravel(), weights.repeat(2), residue_count)

    @cached_property
    def _base_features(self) -> Array:
        """(residues, 12), each of about unit size."""
        structure = self._separated_structure
        residue_count = len(structure)
        atom_tree = KDTree(structure.atoms_with_ligands[0])
        inner_atom_counts = atom_tree.query_ball_point(structure.frames.origin, 10.0, return_length=True)
        outer_atom_counts = atom_tree.query_ball_point(structure.frames.origin, 15.0, return_length=True)
        trajectory = to_mdtraj_trajectory(structure, structure.atoms_angstrom[None], chain_per_segment=True)
        secondary_structure = mdtraj.compute_dssp(trajectory)[0]
        hydrogen_bonds = mdtraj.kabsch_sander(trajectory)[0].tocoo()
        hydrogen_bond_energies = np.bincount(
            np.append(hydrogen_bonds.row, hydrogen_bonds.col),
            np.tile(hydrogen_bonds.data.clip(-4, 0), 2),
            residue_count,
        )
        letters = np.array(list(structure.sequence))
        return np.column_stack(
            [
                np.log(compute_rms_translation(self.pilot_twists)),
                inner_atom_counts / 80 - 1.5,
                np.log(outer_atom_counts / 300),
                np.log(0.3 + self._compute_local_contact_weights()) - 2,
                secondary_structure == "H",
                secondary_structure == "E",
                -hydrogen_bond_energies / 2,
                *(np.isin(letters, list(residue_class)) for residue_class in _RESIDUE_CLASSES),
                np.bincount(structure.atom_residue_indices[structure.crosslinks.ravel()], minlength=residue_count),
            ]
        )

    @cached_property
    def _terminus_features(self) -> Array:
        """(residues, 3): proximity to the end of a backbone segment, on three scales."""
        segment_ids = self.structure.segment_ids
        residue_indices = np.arange(len(segment_ids))
        distance_to_start = residue_indices - segment_ids.searchsorted(segment_ids)
        distance_to_end = segment_ids.searchsorted(segment_ids, "right") - 1 - residue_indices
        return np.exp(-np.minimum(distance_to_start, distance_to_end)[:, None] / [1, 3, 8])

    @cached_property
    def amplitude_features(self) -> Array:
        """(residues, 51): the base features as they are, averaged along the chain on two scales, and in space."""
        smoothing_matrices = [
            self.build_chain_smoothing_matrix(2.0),
            self.build_chain_smoothing_matrix(5.0),
            self.build_spatial_smoothing_matrix(4.2),
        ]
        smoothed_features = [matrix @ self._base_features for matrix in smoothing_matrices]
        return np.column_stack([self._base_features, *smoothed_features, self._terminus_features])

    @cached_property
    def _rotamer_features(self) -> Array:
        """(residues, 10): the side chain's overlap with its surroundings in other rotamers, and its burial."""
        structure = self._separated_structure
        xyz, atom_residue_indices, _ = structure.atoms_with_ligands
        atom_tree = KDTree(xyz)

        # χ1 in each of three wells or unchanged, by χ2 in each well
        wells = radians_to_sin_cos(sidechains.ROTAMER_WELLS_RADIANS)
        trial_torsions = np.tile(structure.torsions, (4, 3, 1, 1, 1))
        trial_torsions[:3, :, :, CHI1_INDEX] = wells[:, None, None]
        trial_torsions[:, :, :, CHI1_INDEX + 1] = wells[:, None]
        trial_xyz = build_atoms(structure.frames, trial_torsions, structure.aatype, structure.is_d_residue)

        rigid_groups = residue_constants.ATOM_RIGID_GROUPS[structure.aatype]
        residue_indices, slots = np.nonzero((rigid_groups == _CHI1_GROUP) | (rigid_groups == _CHI2_GROUP))
        atom_overlaps = np.zeros(trial_xyz.shape[:-1])
        atom_overlaps[..., residue_indices, slots] = sidechains.compute_steric_overlap(
            trial_xyz[..., residue_indices, slots, :],
            np.tile(residue_indices, (4, 3, 1)),
            atom_tree,
            atom_residue_indices,
        )
        total_overlaps = atom_overlaps.sum(axis=-1)
        gamma_overlaps = (atom_overlaps[:3, 0] * (rigid_groups == _CHI1_GROUP)).sum(axis=-1)
        overlap_features = np.log1p([*total_overlaps[:3].min(axis=1), *gamma_overlaps, *total_overlaps[3]])

        centroids = structure.xyz_angstrom[:, residue_constants.CB :].sum(axis=1) + structure.frames.origin
        centroids /= structure.atom_mask[:, residue_constants.CB :].sum(axis=1, keepdims=True) + 1
        burial = atom_tree.query_ball_point(centroids, 7.0, return_length=True) / 25 - 2
        return np.column_stack([*overlap_features, burial])

    def compute_site_features(self, rmsf_angstrom: Array, simulated: bool = False) -> Array:
        """Return the trunk's (residues, 41) input features.

        Args:
            rmsf_angstrom: The source's amplitude for each residue.
            simulated: Training sets it for MD among NMR ensembles. It absorbs what is peculiar to those few proteins
                and force fields, and sampling leaves it off.
        """
        residue_count = len(self.structure)
        return np.column_stack(
            [
                self._base_features,
                self._terminus_features,
                self._rotamer_features,
                self.structure.torsions.reshape(residue_count, 14),
                np.log(rmsf_angstrom),
                np.full(residue_count, float(simulated)),
            ]
        )
