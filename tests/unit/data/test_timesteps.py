"""Inferring the time step, and rejecting replicas that are not time series."""

import numpy as np
import pytest

import kinemol
from kinemol import KinemolError
from kinemol.data.calpha_dataset import load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.data.replicas import ReplicaSet


@pytest.fixture
def save_replica(tmp_path, two_state_dataset, short_trajectory):
    """A function that opens an XTC file with the given time stamps, which that format stores in single precision."""

    def save_with_times(times_ps):
        short_trajectory.time = times_ps
        short_trajectory.save(tmp_path / "run.xtc")
        return ReplicaSet(tmp_path / "run.xtc", two_state_dataset.top)

    return save_with_times


@pytest.mark.parametrize(
    ("times_ps", "message"),
    [
        (np.arange(30), "frame numbers"),
        (np.arange(1, 31), "frame numbers"),
        (np.zeros(30), "frame numbers"),
        (np.r_[0:150:10, 140:290:10], "not evenly spaced: frame 14"),
        (np.arange(30)[::-1] * 10, "not evenly spaced"),
    ],
)
def test_invalid_time_stamps_require_explicit_timestep(save_replica, times_ps, message):
    replicas = save_replica(times_ps)
    with pytest.raises(KinemolError, match=f"{message}.*`timestep_ns`"):
        replicas.infer_timestep_ns()
    assert replicas.infer_timestep_ns(0.5) == (0.5, [])


@pytest.mark.parametrize(
    ("times_ps", "expected_ns"),
    [(3e6 + 100.1 * np.arange(30), 0.1001), (0.2 * np.arange(30), 0.0002), (500 + np.arange(30), 0.001)],
)
def test_valid_time_stamps_give_timestep_and_note_an_override(save_replica, times_ps, expected_ns):
    replicas = save_replica(times_ps)
    assert replicas.infer_timestep_ns()[0] == pytest.approx(expected_ns, rel=1e-3)
    _, notes = replicas.infer_timestep_ns(0.5)
    assert "though the stamps say" in notes[0]


def test_duplicate_heavy_atom_replicas_are_rejected(short_trajectory):
    with pytest.raises(KinemolError, match="Give each replica once"):
        ReplicaSet([short_trajectory, short_trajectory]).infer_timestep_ns()


def test_duplicate_calpha_replicas_are_rejected(short_trajectory):
    (dataset,) = load_calpha_datasets(discover_datasets([short_trajectory] * 2), ArrayUnits(), for_training=False)
    with pytest.raises(KinemolError, match="Give each replica once"):
        _ = dataset.timestep_ns


def test_replicas_with_different_spacings_are_rejected(short_trajectory):
    with pytest.raises(KinemolError, match="one spacing"):
        ReplicaSet([short_trajectory, short_trajectory[::2]]).infer_timestep_ns(0.01)


@pytest.mark.slow
def test_generated_ensemble_has_no_timestep_after_renaming_or_slicing(tmp_path, chignolin_path):
    ensemble = kinemol.sample(chignolin_path, 40, output=tmp_path / "out")
    renamed_path = (tmp_path / "out" / "ensemble.xtc").rename(tmp_path / "md.xtc")
    for source in (renamed_path, ensemble[3::2]):
        with pytest.raises(KinemolError, match="no physical time"):
            kinemol.msm(source, top=tmp_path / "out" / "topology.pdb", timestep_ns=1.0)
    assert kinemol.featurize(ensemble).timestep_ns is None
