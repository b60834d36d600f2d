"""Unwrapping the frames of a two-chain complex."""

import mdtraj
import numpy as np
import pytest
from support.structures import format_pdb_chain, write_pdb_text

from kinemol import KinemolError, read_structure
from kinemol.data.replicas import ReplicaSet
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.protein.residue_constants import CA

FRAME_COUNT = 12
BOX_NM = 6


@pytest.fixture(scope="module")
def dimer(tmp_path_factory):
    text = format_pdb_chain("A" * 12) + format_pdb_chain("A" * 12, chain="B", shift=(8, 0, 0))
    return read_structure(write_pdb_text(tmp_path_factory.mktemp("dimer"), text))


@pytest.fixture
def wrapped_trajectory(dimer, tmp_path):
    """Random translations of the dimer, wrapped into a cubic box. Also writes its topology to top.pdb."""
    translations = np.random.default_rng(0).random((FRAME_COUNT, 1, 3)) * 60
    trajectory = to_mdtraj_trajectory(dimer, dimer.atoms_angstrom + translations)
    trajectory[0].save(tmp_path / "top.pdb")
    return mdtraj.Trajectory(
        trajectory.xyz % BOX_NM,
        trajectory.topology,
        unitcell_lengths=[[BOX_NM] * 3] * FRAME_COUNT,
        unitcell_angles=[[90] * 3] * FRAME_COUNT,
    )


@pytest.mark.parametrize("suffix", ["xtc", "pdb"])
def test_complex_is_unwrapped_into_one_image(tmp_path, dimer, wrapped_trajectory, suffix):
    wrapped_trajectory.save(tmp_path / f"run.{suffix}")
    replicas = ReplicaSet(tmp_path / f"run.{suffix}", tmp_path / "top.pdb")
    calpha_xyz = replicas.read_frames(np.arange(FRAME_COUNT))[:, :, CA]
    expected_offsets = dimer.frames.origin - dimer.frames.origin[0]
    assert np.abs(calpha_xyz - calpha_xyz[:, :1] - expected_offsets).max() < 0.03


def test_wrapped_frames_without_box_are_rejected(tmp_path, wrapped_trajectory):
    wrapped_trajectory.unitcell_vectors = None
    with pytest.raises(KinemolError, match="chain is broken"):
        ReplicaSet(wrapped_trajectory, tmp_path / "top.pdb").read_frames(np.arange(FRAME_COUNT))
