"""Per-frame observables, against mdtraj and closed forms."""

import mdtraj
import numpy as np
import pytest
from support.structures import format_pdb_chain, write_pdb_text

from kinemol.data.replicas import ReplicaSet
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.io.partial_structure_reader import read_partial_structure
from kinemol.metrics.observables import compute_rmsd_and_gdt_ts, compute_secondary_structure_fraction


def assert_secondary_structure_matches_mdtraj(replicas):
    structure = replicas.structure
    frames = next(replicas.iterate_replica_chunks(0))
    trajectory = to_mdtraj_trajectory(structure, frames[:, structure.atom_mask], chain_per_segment=True)
    expected = (mdtraj.compute_dssp(trajectory) != "C").mean(axis=1)
    np.testing.assert_array_equal(compute_secondary_structure_fraction(structure, frames), expected)


def test_gdt_ts_counts_atoms_within_each_cutoff():
    native_xyz = np.concatenate([np.eye(3), -np.eye(3)]) * 10
    expanded_xyz = native_xyz * np.array([1.05, 1.15, 1.5] * 2)[:, None]  # displaced by 0.5, 1.5 and 5 Å
    _, gdt_ts = compute_rmsd_and_gdt_ts(expanded_xyz[None], native_xyz)
    assert gdt_ts == pytest.approx((1 / 3 + 2 / 3 + 2 / 3 + 1) / 4)


def test_secondary_structure_of_hairpin_matches_mdtraj(chignolin_trajectory):
    assert_secondary_structure_matches_mdtraj(ReplicaSet(chignolin_trajectory))


@pytest.mark.parametrize(
    "torsions", [{}, {"phi": -49, "psi": -26}, {"phi": -57, "psi": -70}], ids=["alpha", "3-10", "pi"]
)
def test_secondary_structure_of_helix_with_gap_matches_mdtraj(tmp_path, torsions):
    path = write_pdb_text(tmp_path, format_pdb_chain(skip=[12], **torsions))
    assert_secondary_structure_matches_mdtraj(ReplicaSet(path, read_partial_structure(path)))


@pytest.mark.slow
def test_secondary_structure_of_real_proteins_matches_mdtraj(shared_data_directory):
    nmr_paths = sorted(shared_data_directory.glob("proteins/nmr/*.gz"))[::3]
    cath_paths = sorted(shared_data_directory.glob("proteins/cath/heavy/*.gz"))[::8]
    for path in nmr_paths + cath_paths:
        assert_secondary_structure_matches_mdtraj(ReplicaSet(path, read_partial_structure(path)))
    for directory in shared_data_directory.glob("proteins/md/*/"):
        assert_secondary_structure_matches_mdtraj(ReplicaSet(directory / "trajectory.xtc", directory / "topology.pdb"))
