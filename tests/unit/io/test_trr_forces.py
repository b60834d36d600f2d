"""Reading TRR forces. mdtraj's reader confirms that the files written here are valid."""

import struct

import numpy as np
import pytest
from mdtraj.formats import TRRTrajectoryFile

from kinemol.io.trajectory_reader import iterate_source_chunks
from kinemol.io.trr_forces import iterate_trr_force_chunks
from kinemol.utils.errors import KinemolError

ATOM_COUNT = 4
XYZ_NM, VELOCITIES, FORCES = np.random.default_rng(0).normal(size=(3, 5, ATOM_COUNT, 3))
BOX_NM = np.array([[3.0, 0, 0], [0, 4, 0], [1, 2, 5]])


def encode_frame(frame_index, dtype=">f4", with_velocities=True, with_forces=True):
    box, xyz, velocities, forces = (
        array.astype(dtype).tobytes()
        for array in (BOX_NM, XYZ_NM[frame_index], VELOCITIES[frame_index], FORCES[frame_index])
    )
    velocities = velocities if with_velocities else b""
    forces = forces if with_forces else b""
    block_sizes = (0, 0, len(box), 0, 0, 0, 0, len(xyz), len(velocities), len(forces))
    header = struct.pack(">3i12s13i", 1993, 13, 12, b"GMX_trn_file", *block_sizes, ATOM_COUNT, frame_index, 0)
    time_and_lambda = np.array([2.5 * frame_index, 0], dtype).tobytes()
    return header + time_and_lambda + box + xyz + velocities + forces


def write_trr_file(directory, frames):
    path = directory / "run.trr"
    path.write_bytes(b"".join(frames))
    return path


@pytest.mark.parametrize("dtype", [">f4", ">f8"])
@pytest.mark.parametrize("with_velocities", [False, True])
def test_frames_match_mdtraj_and_forces_are_converted(tmp_path, dtype, with_velocities):
    path = write_trr_file(tmp_path, [encode_frame(index, dtype, with_velocities) for index in range(5)])
    with TRRTrajectoryFile(str(path)) as file:
        expected_xyz_nm, expected_times_ps, _, expected_boxes_nm, _ = file.read(5)
    chunks = list(iterate_trr_force_chunks(path, 2))
    assert [len(chunk.xyz) for chunk in chunks] == [2, 2, 1]
    xyz, boxes, times_ps, forces = map(np.concatenate, zip(*chunks, strict=True))
    np.testing.assert_array_equal(xyz, expected_xyz_nm * 10)
    np.testing.assert_array_equal(boxes, expected_boxes_nm * 10)
    np.testing.assert_array_equal(times_ps, expected_times_ps)
    np.testing.assert_allclose(forces, FORCES / 41.84, rtol=1e-6)


def test_file_without_forces_yields_coordinates(tmp_path):
    path = write_trr_file(tmp_path, [encode_frame(index, with_forces=False) for index in range(5)])
    (chunk,) = iterate_source_chunks(path, ATOM_COUNT, with_forces=True)
    assert chunk.forces is None
    np.testing.assert_allclose(chunk.xyz, XYZ_NM * 10, rtol=1e-6)


@pytest.mark.parametrize(
    "last_frame",
    [encode_frame(1)[:-4], encode_frame(1)[:30], encode_frame(1, with_forces=False)],
    ids=["truncated_body", "truncated_header", "no_forces"],
)
def test_incomplete_frame_is_rejected(tmp_path, last_frame):
    path = write_trr_file(tmp_path, [encode_frame(0), last_frame])
    with pytest.raises(KinemolError, match=r"run\.trr is truncated, or lacks forces"):
        list(iterate_source_chunks(path, ATOM_COUNT, with_forces=True))
