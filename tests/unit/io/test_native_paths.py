"""Every trajectory and structure format is read and written at any path."""

import gzip
import os
import shutil
import tempfile

import h5py
import mdtraj
import numpy as np
import pytest

from kinemol.data.discovery import discover_datasets
from kinemol.io.mdcath import open_hdf5
from kinemol.io.native_paths import open_trajectory_file
from kinemol.io.structure_reader import read_structure
from kinemol.io.structure_writer import StructureWriter
from kinemol.io.trajectory_reader import get_source_name, iterate_source_chunks
from kinemol.io.trajectory_writer import verify_xtc_file, write_xtc_frames
from kinemol.utils.errors import KinemolError

NON_ASCII_NAMES = {"accent": "josé", "cjk_with_spaces": "蛋白质 run 1", "undecodable": os.fsdecode(b"caf\xe9")}
SUFFIXES = [".xtc", ".trr", ".dcd", ".nc"]


@pytest.fixture(params=NON_ASCII_NAMES.values(), ids=NON_ASCII_NAMES)
def directory(request, tmp_path, monkeypatch):
    """A directory with a non-ASCII name, which is also the working directory, TMPDIR and HOME."""
    path = tmp_path / request.param
    try:
        path.mkdir()
    except OSError:
        pytest.skip("the file system rejects this name")
    monkeypatch.chdir(path)
    monkeypatch.setenv("HOME", str(path))
    monkeypatch.setenv("TMPDIR", str(path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("is_relative", [False, True])
def test_trajectory_is_read_at_non_ascii_path(chignolin_trajectory, tmp_path, directory, suffix, is_relative):
    chignolin_trajectory[:5].save(tmp_path / f"ascii{suffix}")
    path = (tmp_path / f"ascii{suffix}").rename(directory / f"{directory.name}{suffix}")
    chunks = iterate_source_chunks(path.name if is_relative else path, chignolin_trajectory.n_atoms)
    np.testing.assert_allclose(
        np.concatenate([chunk.xyz for chunk in chunks]), chignolin_trajectory.xyz[:5] * 10, atol=0.01
    )
    assert list(directory.iterdir()) == [path]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_trajectory_is_written_and_replaced_at_non_ascii_path(chignolin_trajectory, tmp_path, directory, suffix):
    path = directory / f"{directory.name}{suffix}"
    for frame_count in (7, 3):
        with open_trajectory_file(path, "w") as file:
            file.write(chignolin_trajectory.xyz[:frame_count] * (1 if suffix in (".xtc", ".trr") else 10))
        loaded = mdtraj.load(shutil.copy(path, tmp_path / f"ascii{suffix}"), top=chignolin_trajectory.topology)
        np.testing.assert_allclose(loaded.xyz, chignolin_trajectory.xyz[:frame_count], atol=0.001)


def test_xtc_frame_count_is_checked_at_non_ascii_path(chignolin_trajectory, directory):
    path = directory / "ensemble.partial"
    with open_trajectory_file(path, "w", suffix=".xtc") as file:
        write_xtc_frames(file, chignolin_trajectory.xyz[:4] * 10, np.arange(4))
    verify_xtc_file(path, 4)
    with pytest.raises(OSError, match="cut short"):
        verify_xtc_file(path, 5)


@pytest.mark.parametrize("suffix", [".pdb", ".cif", ".gro", ".pdb.gz"])
def test_structure_round_trip_at_non_ascii_path(chignolin_path, directory, suffix):
    expected = read_structure(chignolin_path)
    writer = StructureWriter(expected, np.zeros(len(expected.atoms_angstrom)))
    path = directory / f"{directory.name}{suffix}"
    if suffix == ".gro":
        mdtraj.load(chignolin_path).save(path)
    elif suffix == ".cif":
        writer.write_cif(path, expected.atoms_angstrom)
    else:
        writer.write_pdb(path, expected.atoms_angstrom)
    if suffix == ".pdb.gz":
        path.write_bytes(gzip.compress(path.read_bytes()))
    structure = read_structure(f"~/{path.name}")
    np.testing.assert_allclose(structure.atoms_angstrom, expected.atoms_angstrom, atol=0.01)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_open_error_names_real_path_and_removes_alias(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KinemolError, match=f"josé{suffix}") as raised:
        list(iterate_source_chunks(tmp_path / f"josé{suffix}", 10))
    assert f"alias{suffix}" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_labels_escape_undecodable_bytes(chignolin_path, directory):
    expected = directory.name.replace("\udce9", "\\xe9")
    path = shutil.copy(chignolin_path, directory / f"{directory.name}.pdb")
    assert read_structure(path).name == get_source_name(path) == f"{expected}.pdb"
    shutil.copy(chignolin_path, directory / "topology.pdb")
    (directory / "run.xtc").touch()
    assert [spec.name for spec in discover_datasets([directory])] == [expected]


def test_hdf5_file_opens_at_non_ascii_path(tmp_path, directory):
    with h5py.File(tmp_path / "ascii.h5", "w") as file:
        file["coords"] = [1.0, 2.0]
    with open_hdf5((tmp_path / "ascii.h5").rename(directory / f"{directory.name}.h5")) as file:
        assert file["coords"][:].tolist() == [1.0, 2.0]


def test_netcdf_file_opens_without_warning(tmp_path, recwarn):
    with open_trajectory_file(tmp_path / "run.nc", "w") as file:
        file.write(np.zeros((1, 3, 3)))
    assert not recwarn.list
