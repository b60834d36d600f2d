"""Streaming replicas from every format."""

import hashlib

import mdtraj
import numpy as np
import pytest
from support.processes import build_subprocess_environment, start_subprocess
from support.structures import write_pdb_text

import kinemol
from kinemol.data.replicas import ReplicaSet
from kinemol.io import trajectory_reader
from kinemol.protein.residue_constants import CA


def get_calpha_angstrom(trajectory):
    return trajectory.xyz[:, trajectory.topology.select("name CA")] * 10


def add_periodic_solvent(trajectory, water_count=400, box_nm=5):
    topology = mdtraj.Topology()
    chain = topology.add_chain()
    for _ in range(water_count):
        topology.add_atom("O", mdtraj.element.oxygen, topology.add_residue("HOH", chain))
    water_xyz = np.random.default_rng(0).random((len(trajectory), water_count, 3))
    solvated = trajectory.stack(mdtraj.Trajectory(water_xyz, topology))
    solvated.xyz = solvated.xyz % box_nm
    solvated.unitcell_vectors = np.tile(box_nm * np.eye(3), (len(trajectory), 1, 1))
    return solvated


@pytest.mark.parametrize("suffix", ["xtc", "XTC", "dcd", "trr", "nc", "pdb", "gro"])
@pytest.mark.filterwarnings("ignore:.*netCDF4")
def test_every_format_yields_same_frames_in_chunks(tmp_path, two_state_dataset, short_trajectory, monkeypatch, suffix):
    monkeypatch.setattr(trajectory_reader, "_ATOMS_PER_CHUNK", 700)
    saved_path = tmp_path / f"saved.{suffix.lower()}"
    short_trajectory.save(saved_path)
    replicas = ReplicaSet(saved_path.rename(tmp_path / f"run.{suffix}"), two_state_dataset.top)
    assert max(map(len, replicas.iterate_replica_chunks(0))) <= 7
    calpha_xyz = replicas.read_frames(np.arange(30))[:, :, CA]
    np.testing.assert_allclose(calpha_xyz, get_calpha_angstrom(short_trajectory), atol=0.011)
    assert replicas.try_infer_timestep_ns() == (None if suffix in ("dcd", "pdb") else 0.01)


def test_each_pdb_model_is_unwrapped_with_its_box(tmp_path, two_state_dataset, short_trajectory):
    lines = []
    for frame_index, box_nm in enumerate((4.0, 4.5)):
        xyz = short_trajectory.xyz[frame_index]
        wrapped_xyz = (xyz - xyz.mean(axis=0)) % box_nm
        frame_path = tmp_path / "frame.pdb"
        mdtraj.Trajectory(wrapped_xyz, short_trajectory.topology, None, [box_nm] * 3, [90] * 3).save(frame_path)
        frame_lines = frame_path.read_text().splitlines(keepends=True)
        cell_line, *atom_lines = [line for line in frame_lines if line.startswith(("CRYST1", "ATOM"))]
        lines += [cell_line, f"MODEL     {frame_index + 1:4}\n", *atom_lines, "ENDMDL\n"]
    replicas = ReplicaSet(write_pdb_text(tmp_path, "".join(lines)), two_state_dataset.top)
    bond_vectors = np.diff(replicas.read_frames(np.arange(2))[:, :, CA], axis=1)
    np.testing.assert_allclose(bond_vectors, np.diff(get_calpha_angstrom(short_trajectory[:2]), axis=1), atol=0.01)


def test_content_hash_keeps_its_stored_format(short_trajectory):
    replicas = ReplicaSet([short_trajectory[:10], short_trajectory[10:]])
    sequence = replicas.structure.sequence.encode()
    digests = [hashlib.sha256(sequence + frames.tobytes()).hexdigest() for frames in np.split(replicas.frames, [10])]
    assert replicas.content_hash == hashlib.sha256("".join(digests).encode()).hexdigest()


@pytest.mark.slow
def test_solvated_replicas_are_decoded_once_and_match_unsolvated(tmp_path, two_state_trajectory, monkeypatch):
    protein = two_state_trajectory[:400]
    solvated = add_periodic_solvent(protein)
    solvated[0].save(tmp_path / "solvated.gro")
    paths = [tmp_path / "a.trr", tmp_path / "b.trr"]
    solvated[:150].save(paths[0])
    solvated[150:].save(paths[1])
    decoded_paths = []
    iterate_binary_chunks = trajectory_reader._iterate_binary_chunks

    def record_decoding(path, *arguments):
        decoded_paths.append(path)
        return iterate_binary_chunks(path, *arguments)

    monkeypatch.setattr(trajectory_reader, "_iterate_binary_chunks", record_decoding)
    monkeypatch.setattr(trajectory_reader, "_ATOMS_PER_CHUNK", 5000)
    options = {"features": "tica", "n_states": 2, "burn_in": 0.1}
    result = kinemol.msm(paths, top=tmp_path / "solvated.gro", output=tmp_path / "out", starts=1, **options)
    assert decoded_paths == paths
    expected = kinemol.msm([protein[:150], protein[150:]], **options)
    assert list(map(list, result.paths)) == list(map(list, expected.paths))


@pytest.mark.slow
def test_first_run_on_dcd_file_prints_only_its_result(tmp_path, two_state_dataset, short_trajectory):
    """mdtraj prints two lines per DCD file, and gudhi reports trees that are alive while numba compiles."""
    short_trajectory.save(tmp_path / "run.dcd")
    arguments = [tmp_path / "run.dcd", "--top", two_state_dataset.top, "-o", tmp_path / "out.npz"]
    environment = build_subprocess_environment(NUMBA_CACHE_DIR=str(tmp_path))
    stdout, stderr = start_subprocess("kinemol", "featurize", *arguments, env=environment).communicate()
    assert stdout.startswith("Wrote 30 mflood vectors")
    assert stdout.count("\n") == 1
    assert stderr == ""
