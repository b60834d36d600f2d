"""Small PDB structures built from internal coordinates, independently of the package."""

import gemmi
import numpy as np

HELIX_SEQUENCE = "AEELLKKAFELVKRGDYEEAIRLFEKA"


def extend_atom_chain(previous_atoms, bond_length, angle_degrees, torsion_degrees):
    """Return the position of the atom that follows the three `previous_atoms`."""
    first, second, third = previous_atoms
    angle, torsion = np.radians([angle_degrees, torsion_degrees])
    bond_direction = (third - second) / np.linalg.norm(third - second)
    normal = np.cross(second - first, bond_direction)
    normal /= np.linalg.norm(normal)
    radial_direction = np.cos(torsion) * np.cross(normal, bond_direction) + np.sin(torsion) * normal
    return third + bond_length * (np.sin(angle) * radial_direction - np.cos(angle) * bond_direction)


def build_backbone(residue_count, phi=-60.0, psi=-45.0, cis=()):
    """Return (residue_count, 4, 3) N, CA, C and O in Å, centred, with the longest principal axis along z.

    `phi` and `psi` are in degrees. The peptide bond before each residue index in `cis` is cis.
    """
    chain = [np.zeros(3), np.array([1.458, 0, 0]), np.array([2.009, 1.422, 0])]
    residues = []
    for residue_index in range(residue_count):
        residues.append([*chain[-3:], extend_atom_chain(chain[-3:], 1.231, 120.8, psi + 180)])
        omega = 0 if residue_index + 1 in cis else 180
        for internal_coordinates in ((1.329, 116.2, psi), (1.458, 121.7, omega), (1.525, 111.2, phi)):
            chain.append(extend_atom_chain(chain[-3:], *internal_coordinates))
    xyz = np.array(residues) - np.mean(residues, axis=(0, 1))
    axes = np.linalg.svd(xyz.reshape(-1, 3), full_matrices=False)[2][::-1]
    return xyz @ (axes * np.linalg.det(axes)).T


def format_atom_line(atom_name, residue_name, chain, residue_number, xyz, b_factor=20.0, record="ATOM", element=None):
    """Return one ATOM or HETATM line. `element` defaults to the first letter of `atom_name`."""
    x, y, z = xyz
    return (
        f"{record:<6}    1  {atom_name:<3} {residue_name:>3} {chain}{residue_number:4d}    {x:8.3f}{y:8.3f}{z:8.3f}"
        f"  1.00{b_factor:6.2f}          {element or atom_name[0]:>2}\n"
    )


def format_pdb_chain(sequence=HELIX_SEQUENCE, chain="A", first=1, shift=(0, 0, 0), skip=(), b=20.0, **torsions):
    """Return the PDB lines of a backbone. The reader builds the side chains.

    Args:
        sequence: The one-letter sequence.
        chain: The chain id.
        first: The number of the first residue.
        shift: A translation in Å.
        skip: The indices of the residues to omit.
        b: The B-factor, as one value or one per residue.
        torsions: `phi`, `psi` and `cis` of `build_backbone`.
    """
    xyz = build_backbone(len(sequence), **torsions) + shift
    b_factors = np.broadcast_to(b, len(sequence))
    residue_names = gemmi.expand_one_letter_sequence(sequence, gemmi.ResidueKind.AA)
    lines = [
        format_atom_line(atom_name, residue_name, chain, first + index, xyz[index, slot], b_factors[index])
        for index, residue_name in enumerate(residue_names)
        for slot, atom_name in enumerate(["N", "CA", "C", "O"])
        if index not in skip
    ]
    return "".join(lines) + "TER\n"


def format_assembly_remarks(*assemblies):
    """Return REMARK 350 lines. Each of `assemblies` is (chain ids, the translation along x of each copy in Å)."""
    lines = []
    for assembly_number, (chains, translations) in enumerate(assemblies, 1):
        lines += [f"REMARK 350 BIOMOLECULE: {assembly_number}", f"REMARK 350 APPLY THE FOLLOWING TO CHAINS: {chains}"]
        for copy_number, translation in enumerate(translations, 1):
            for axis, offset in enumerate((translation, 0, 0)):
                rotation_row = "".join(f"{value:10.6f}" for value in np.eye(3)[axis])
                lines.append(f"REMARK 350   BIOMT{axis + 1} {copy_number:3d}{rotation_row}{offset:15.5f}")
    return "\n".join(lines) + "\n"


def write_pdb_text(directory, text, file_name="protein.pdb"):
    """Write `text` and an END record to `file_name` in `directory`, and return the path."""
    path = directory / file_name
    path.write_text(text + "END\n")
    return path
