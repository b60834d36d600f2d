"""The last step of sampling: restore bonds, angles and disulfides, and remove clashes, with the Cα atoms tethered."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from kinemol.inference.sampling.noise import Generators
from kinemol.kernels.minimizer import MinimizerSettings, Restraints, build_restraints, minimize_restraints
from kinemol.protein import residue_constants
from kinemol.protein.bonds import BondedTerms, build_bonded_terms
from kinemol.protein.geometry import radians_to_sin_cos, sin_cos_to_radians
from kinemol.protein.residue_frames import (
    CHI1_INDEX,
    OMEGA_INDEX,
    PHI_INDEX,
    PSI_INDEX,
    build_atoms,
    compute_residue_frames,
    get_torsion_mask,
)
from kinemol.protein.sidechains import ROTAMER_WELLS_RADIANS
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, DeviceArray, convert_like, convert_to_numpy, get_namespace

CLASH_DISTANCE_ANGSTROM = 2.0
REPAIR_ROUND_COUNT = 12
_ELEMENT_RADII_ANGSTROM = {"C": 1.7, "N": 1.4, "O": 1.35, "S": 1.7}
_LIGAND_RADIUS_ANGSTROM = 1.5
_MIN_CONTACT_DISTANCE_ANGSTROM = 2.6
_MINIMIZER_SETTINGS = MinimizerSettings(
    iteration_count=60,
    ramp_iteration_count=0,
    momentum=0.88,
    repulsion_stiffness=0.12,
    min_distance_ratio=0.95,
    max_tether_stretch_angstrom=1.0,
    skin_angstrom=1.0,
    clash_angstrom=CLASH_DISTANCE_ANGSTROM + 0.2,  # a margin for the rounding of files
)
_BOND_STIFFNESS = 1.3
_ANGLE_STIFFNESS = 1.5
_IMPROPER_STIFFNESS = 0.2
_OMEGA_STIFFNESS = 0.15
_PHI_PSI_STIFFNESS = 0.055
_CHI_STIFFNESS = 0.04
_TETHER_STIFFNESS = 0.12
# Deviations beyond these make a frame invalid.
_BOND_TOLERANCE_ANGSTROM = 0.12
_ANGLE_SPAN_TOLERANCE_ANGSTROM = 0.17
_IMPROPER_TOLERANCE_DEGREES = 25
_OMEGA_TOLERANCE_DEGREES = 35
_UNCHECKED_COSINE = -2


def _list_torsion_atoms(structure: Structure) -> Array:
    """Return the (residues, 7, 4) atom indices of φ, ψ (through O) and χ1 to χ4. The row of ω is unused."""
    atom_index = structure.atom_index
    chi_slots = residue_constants.CHI_ATOM_SLOTS[structure.aatype]
    torsion_atoms = np.zeros((len(structure), 7, 4), dtype=int)
    torsion_atoms[:, PHI_INDEX] = np.column_stack([np.roll(atom_index[:, residue_constants.C], 1), atom_index[:, :3]])
    torsion_atoms[:, PSI_INDEX] = atom_index[:, :4]
    torsion_atoms[:, CHI1_INDEX:] = np.take_along_axis(atom_index[:, None], chi_slots, axis=2)
    return torsion_atoms


def _build_distance_parameters(distances_angstrom: Array, stiffness: float, tolerance_angstrom: float) -> Array:
    return np.outer(distances_angstrom, [1, 1, 0, 0]) + np.array([0, 0, stiffness, tolerance_angstrom])


class GeometryProjection:
    """Projects conformations onto valid geometry. Ligands are obstacles that follow the residues around them.

    Args:
        structure: The input conformation, which defines the bonds and the closest allowed contacts.
        rmsf_angstrom: The expected amplitude of each residue. The larger it is, the weaker is the Cα's tether.
    """

    def __init__(self, structure: Structure, rmsf_angstrom: Array | float = 1.5) -> None:
        xyz, _, _ = structure.atoms_with_ligands
        self.structure = structure
        self._protein_atom_count = len(structure.atoms_angstrom)
        self._calpha_indices = structure.atom_index[:, residue_constants.CA]
        self._centre = xyz[self._calpha_indices].mean(axis=0)
        self._reference_xyz = xyz - self._centre
        _, self._ligand_anchor_residues = KDTree(xyz[self._calpha_indices]).query(
            xyz[self._protein_atom_count :], k=[1, 2, 3, 4][: len(structure)]
        )
        self._is_steered = get_torsion_mask(structure.aatype, structure.is_bonded_to_previous)
        self._is_steered[:, OMEGA_INDEX] = False
        bonded_terms = build_bonded_terms(structure)
        self._fixed_dihedrals = bonded_terms.dihedral_sin_cos
        self._restraints = self._build_restraints(bonded_terms, rmsf_angstrom)

    def _build_restraints(self, bonded_terms: BondedTerms, rmsf_angstrom: Array | float) -> Restraints:
        structure = self.structure
        atom_count = len(self._reference_xyz)
        distance_parameters = [
            _build_distance_parameters(bonded_terms.bond_lengths_angstrom, _BOND_STIFFNESS, _BOND_TOLERANCE_ANGSTROM),
            _build_distance_parameters(
                bonded_terms.angle_spans_angstrom, _ANGLE_STIFFNESS, _ANGLE_SPAN_TOLERANCE_ANGSTROM
            ),
        ]

        # The fixed dihedrals are the impropers, and then each peptide bond's ω.
        fixed_count = len(self._fixed_dihedrals)
        first_omega_index = fixed_count - structure.is_bonded_to_previous.sum()
        fixed_parameters = np.empty((fixed_count, 2))
        fixed_parameters[:first_omega_index] = _IMPROPER_STIFFNESS, np.cos(np.radians(_IMPROPER_TOLERANCE_DEGREES))
        fixed_parameters[first_omega_index:] = _OMEGA_STIFFNESS, np.cos(np.radians(_OMEGA_TOLERANCE_DEGREES))
        steered_stiffness = np.where(np.nonzero(self._is_steered)[1] < CHI1_INDEX, _PHI_PSI_STIFFNESS, _CHI_STIFFNESS)
        steered_parameters = np.column_stack([steered_stiffness, np.full(len(steered_stiffness), _UNCHECKED_COSINE)])
        steered_atoms = _list_torsion_atoms(structure)[self._is_steered]

        is_protein = np.arange(atom_count) < self._protein_atom_count
        elements = residue_constants.ATOM_ELEMENTS[structure.aatype][structure.atom_mask]
        radii = np.full(atom_count, _LIGAND_RADIUS_ANGSTROM)
        radii[is_protein] = [_ELEMENT_RADII_ANGSTROM[element] for element in elements]
        tether_stiffness = np.zeros(atom_count)
        tether_stiffness[self._calpha_indices] = _TETHER_STIFFNESS / np.clip(rmsf_angstrom, 0.7, 4.0) ** 2
        exclusions = sparse.csr_array(bonded_terms.exclusion_matrix, copy=True)
        exclusions.resize(atom_count, atom_count)
        return build_restraints(
            distance_indices=np.concatenate([bonded_terms.bond_indices, bonded_terms.angle_indices[:, [0, 2]]]),
            distance_parameters=np.concatenate(distance_parameters),
            dihedral_indices=np.concatenate([bonded_terms.dihedral_indices, steered_atoms]),
            dihedral_parameters=np.concatenate([fixed_parameters, steered_parameters]),
            spheres=np.column_stack([self._reference_xyz, radii, _MIN_CONTACT_DISTANCE_ANGSTROM * is_protein]),
            exclusions=exclusions,
            tether_stiffness=tether_stiffness,
            is_movable=is_protein,
            repulsion_stiffness=_MINIMIZER_SETTINGS.repulsion_stiffness,
        )

    def __call__(
        self, atom14_xyz: DeviceArray, torsions: DeviceArray, generators: Generators
    ) -> tuple[DeviceArray, Array]:
        """Project a chunk of frames.

        Args:
            atom14_xyz: Float32 coordinates in Å, (frames, residues, 14, 3).
            torsions: The sines and cosines that φ, ψ and χ are steered to, (frames, residues, 7, 2).
            generators: One for each frame's repairs.

        Returns:
            Coordinates of shape (frames, atoms, 3), and which frames have no clash and no strained bond.
        """
        centre = convert_like(self._centre, atom14_xyz)
        reference_xyz = convert_like(self._reference_xyz, atom14_xyz)
        protein_xyz = atom14_xyz[:, *np.nonzero(self.structure.atom_mask)] - centre
        calpha_displacements = protein_xyz[:, self._calpha_indices] - reference_xyz[self._calpha_indices]
        ligand_displacements = calpha_displacements[:, self._ligand_anchor_residues].mean(axis=2)
        ligand_xyz = reference_xyz[self._protein_atom_count :] + ligand_displacements
        xyz = get_namespace(atom14_xyz).concatenate([protein_xyz, ligand_xyz], axis=1)
        xyz, violations = self._minimize(xyz, torsions)
        is_valid = ~convert_to_numpy(violations.any(axis=1))
        invalid_indices = np.flatnonzero(~is_valid)
        if len(invalid_indices):
            repaired_xyz = convert_to_numpy(xyz[invalid_indices])
            remaining_violations = convert_to_numpy(violations[invalid_indices])
            repair_generators = [generators[index] for index in invalid_indices.tolist()]
            repair_torsions = convert_to_numpy(torsions[invalid_indices])
            self._repair_frames(repaired_xyz, repair_torsions, remaining_violations, repair_generators)
            xyz[invalid_indices] = convert_like(repaired_xyz, xyz)
            is_valid[invalid_indices] = ~remaining_violations.any(axis=1)
        return xyz[:, : self._protein_atom_count] + centre, is_valid

    def _minimize(
        self, xyz: DeviceArray, torsions: DeviceArray, is_active: Array | None = None
    ) -> tuple[DeviceArray, DeviceArray]:
        xp = get_namespace(torsions)
        # ψ is steered through O, which is opposite the next N.
        signs = convert_like(np.where(np.arange(7) == PSI_INDEX, -1, 1)[:, None], torsions)
        steered_targets = (torsions * signs)[:, *np.nonzero(self._is_steered)]
        fixed_shape = (len(torsions), *self._fixed_dihedrals.shape)
        fixed_targets = xp.broadcast_to(convert_like(self._fixed_dihedrals, torsions), fixed_shape)
        targets = xp.concatenate([fixed_targets, steered_targets], axis=1)
        return minimize_restraints(xyz, xyz, targets, is_active, self._restraints, _MINIMIZER_SETTINGS)

    def _repair_frames(self, xyz: Array, torsions: Array, violations: Array, generators: Generators) -> None:
        """Perturb and minimise the invalid regions again, in place. They are few and small, so this uses the CPU."""
        max_violation_count = max(200, self._protein_atom_count / 4)
        for attempt in range(REPAIR_ROUND_COUNT):
            indices = np.flatnonzero(violations.any(axis=1) & (violations.sum(axis=1) < max_violation_count))
            if len(indices) == 0:
                break
            is_active = [
                self._perturb_invalid_residues(xyz[i], torsions[i], violations[i], attempt, generators[i])
                for i in indices.tolist()
            ]
            xyz[indices], violations[indices] = self._minimize(xyz[indices], torsions[indices], np.stack(is_active))

    def _perturb_invalid_residues(
        self, xyz: Array, torsions: Array, violations: Array, attempt: int, generator: np.random.Generator
    ) -> Array:
        """Move one frame's invalid residues out of their local minimum, in place. Return the atoms to minimise.

        They first return to the input's torsions, which are known to fit; then they try other rotamers and positions.
        Every third attempt only accepts the torsions that were reached, which releases mere strain.
        """
        structure = self.structure
        calpha_xyz = xyz[self._calpha_indices]
        residue_indices = np.unique(structure.atom_residue_indices[violations[: self._protein_atom_count]])
        squared_distances = ((calpha_xyz[:, None] - calpha_xyz[residue_indices]) ** 2).sum(axis=-1)
        is_nearby = (squared_distances < (7.0 + attempt / 2) ** 2).any(axis=1)
        is_active = np.pad(is_nearby[structure.atom_residue_indices], (0, len(xyz) - self._protein_atom_count))
        if attempt % 3 == 2:
            reached_torsions = structure.compute_torsions(structure.to_atom14(xyz[: self._protein_atom_count]))
            torsions[is_nearby] = reached_torsions[is_nearby]
            return is_active

        atom_index = structure.atom_index[residue_indices]
        atom_mask = structure.atom_mask[residue_indices]
        aatype = structure.aatype[residue_indices]
        torsions[residue_indices] = structure.torsions[residue_indices]
        residue_frames = compute_residue_frames(xyz[atom_index])
        if attempt:
            chi_offsets = generator.choice(ROTAMER_WELLS_RADIANS - ROTAMER_WELLS_RADIANS[0], size=(len(aatype), 4))
            chi_offsets[aatype == residue_constants.PRO] = 0
            chi = sin_cos_to_radians(torsions[residue_indices, CHI1_INDEX:]) + chi_offsets
            torsions[residue_indices, CHI1_INDEX:] = radians_to_sin_cos(chi)
            residue_frames.origin[:] += generator.normal(scale=0.15 * attempt, size=(len(aatype), 3))
        rebuilt_xyz = build_atoms(
            residue_frames, torsions[residue_indices], aatype, structure.is_d_residue[residue_indices]
        )
        xyz[atom_index[atom_mask]] = rebuilt_xyz[atom_mask]
        return is_active
