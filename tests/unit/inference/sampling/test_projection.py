"""The geometry of projected frames, measured with mdtraj and SciPy."""

import mdtraj
import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from support.structures import HELIX_SEQUENCE, format_pdb_chain, write_pdb_text

import kinemol
from kinemol.metrics.stereochemistry import compute_backbone_rmsz

ALL_RESIDUE_TYPES = "AEDLWKRAFECVHQMYSNIATLGPEKA"


def compute_signed_volumes(trajectory, *atom_names, residue_name=None):
    """Return, in Å³, the volume that the last three atoms span around the first, in each residue but glycine."""
    atom_indices = [
        [residue.atom(name).index for name in atom_names]
        for residue in trajectory.topology.residues
        if residue_name in (None, residue.name) and residue.name != "GLY"
    ]
    centres, *substituents = trajectory.xyz[:, atom_indices].transpose(2, 0, 1, 3) * 10
    return np.linalg.det(np.stack(substituents, axis=-1) - centres[..., None])


def list_bonds(topology):
    return {tuple(sorted((first.index, second.index))) for first, second in topology.bonds}


@pytest.fixture(scope="module")
def structure(tmp_path_factory):
    return kinemol.read_structure(write_pdb_text(tmp_path_factory.mktemp("helix"), format_pdb_chain(ALL_RESIDUE_TYPES)))


@pytest.fixture(scope="module")
def ensemble(structure):
    return kinemol.sample(structure, 100)


def test_backbone_rmsz_is_small(structure, ensemble):
    assert max(compute_backbone_rmsz(structure, ensemble.xyz * 10)) < 2.2


def test_only_standard_bonds_are_shorter_than_clash_distance(ensemble):
    reference_topology = mdtraj.Topology.from_dataframe(ensemble.topology.to_dataframe()[0])
    reference_topology.create_standard_bonds()
    expected_bonds = list_bonds(reference_topology)
    assert list_bonds(ensemble.topology) == expected_bonds
    for xyz in ensemble.xyz * 10:
        close_pairs = np.argwhere(np.triu(squareform(pdist(xyz)) < 2.0, 1))
        assert set(map(tuple, close_pairs.tolist())) == expected_bonds


@pytest.mark.parametrize(
    ("residue_name", "atom_names"),
    [(None, ("CA", "N", "C", "CB")), ("ILE", ("CB", "CA", "CG1", "CG2")), ("THR", ("CB", "CA", "OG1", "CG2"))],
)
def test_chirality_is_preserved(ensemble, residue_name, atom_names):
    assert (compute_signed_volumes(ensemble, *atom_names, residue_name=residue_name) > 1.5).all()


def test_rings_and_peptide_bonds_stay_planar(ensemble):
    assert np.abs(compute_signed_volumes(ensemble, "CG", "CB", "CD1", "CD2", residue_name="PHE")).max() < 0.8
    assert np.abs(mdtraj.compute_omega(ensemble)[1]).min() > np.radians(140)


def test_cis_peptides_and_gaps_are_preserved(tmp_path):
    pdb_text = format_pdb_chain(HELIX_SEQUENCE[:-2] + "PA", cis=(25,), skip=(10, 11))
    ensemble = kinemol.sample(write_pdb_text(tmp_path, pdb_text), 30)
    assert np.abs(mdtraj.compute_omega(ensemble)[1][:, -2]).max() < np.radians(40)
    gap_atoms = (ensemble.topology.residue(9).atom("C").index, ensemble.topology.residue(10).atom("N").index)
    assert mdtraj.compute_distances(ensemble, [gap_atoms]).min() > 0.22
    assert gap_atoms not in list_bonds(ensemble.topology)


def test_d_residue_is_preserved(chignolin_path):
    trajectory = mdtraj.load(chignolin_path)
    residue = trajectory.topology.residue(4)
    nitrogen, calpha, carbon = (trajectory.xyz[0, residue.atom(name).index] for name in ("N", "CA", "C"))
    normal = np.cross(nitrogen - calpha, carbon - calpha)
    normal /= np.linalg.norm(normal)
    side_chain = trajectory.topology.select("resid 4 and sidechain")
    trajectory.xyz[0, side_chain] -= 2 * np.outer((trajectory.xyz[0, side_chain] - calpha) @ normal, normal)
    signs = np.sign(compute_signed_volumes(kinemol.sample(trajectory, 20), "CA", "N", "C", "CB"))
    assert (signs == [1, 1, 1, 1, -1, 1, 1, 1, 1]).all()


def test_disulfides_are_preserved(shared_data_directory):
    ensemble = kinemol.sample(shared_data_directory / "inputs" / "4lzt_NoNO3.pdb", 40)
    sulfur_indices = {atom.residue.resSeq: atom.index for atom in ensemble.topology.atoms if atom.name == "SG"}
    pairs = [[sulfur_indices[number] for number in pair] for pair in ((6, 127), (30, 115), (64, 80), (76, 94))]
    assert np.abs(mdtraj.compute_distances(ensemble, pairs) * 10 - 2.04).max() < 0.15
