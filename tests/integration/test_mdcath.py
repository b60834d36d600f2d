"""The mdCATH layout and its known defects, on real frames written in that layout."""

import json

import h5py
import mdtraj
import numpy as np
import pytest
from support.mdcath import write_mdcath_file
from support.processes import run_cli

import kinemol
from kinemol import KinemolError, demo_data
from kinemol.data.calpha_dataset import load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.data.heavy_atom_dataset import load_heavy_atom_datasets
from kinemol.data.replicas import ReplicaSet
from kinemol.protein.residue_constants import CA

TOPOLOGY_PATH = demo_data.STRUCTURE


def select_calpha(trajectory):
    return trajectory.atom_slice(trajectory.topology.select("name CA"))


@pytest.fixture(scope="module")
def mdcath_directory(chignolin_trajectory, tmp_path_factory):
    """Domain a is valid. b has "sims320K" group names and three corrupt frames. c is truncated. d lacks atom names."""
    xyz = chignolin_trajectory.xyz * 10
    directory = tmp_path_factory.mktemp("mdcath")
    runs = {(320, 0): xyz[:150], (320, 1): xyz[150:290], (450, 0): xyz[300:600], (450, 1): xyz[600:900]}
    valid_path = write_mdcath_file(directory / "mdcath_dataset_a.h5", TOPOLOGY_PATH, runs)
    corrupt_xyz = xyz[900:1300].copy()
    corrupt_xyz[-1] = 2.1e7
    corrupt_xyz[-2] = 0
    corrupt_xyz[200, 5] = np.nan
    corrupt_runs = {(450, 0): corrupt_xyz, (320, 0): xyz[1300:]}
    write_mdcath_file(directory / "mdcath_dataset_b.h5", TOPOLOGY_PATH, corrupt_runs, "sims{}K")
    (directory / "mdcath_dataset_c.h5").write_bytes(valid_path.read_bytes()[:50_000])
    with h5py.File(write_mdcath_file(directory / "mdcath_dataset_d.h5", TOPOLOGY_PATH, runs), "a") as file:
        del file["d/z"]
        file["d/z"] = np.ones(95)
    return directory


@pytest.fixture(scope="module")
def valid_domain_path(mdcath_directory):
    return mdcath_directory / "mdcath_dataset_a.h5"


@pytest.fixture(scope="module")
def specs_at_450_kelvin(mdcath_directory):
    return discover_datasets([mdcath_directory], temperature_kelvin=450)


def test_corrupt_frames_and_invalid_domains_are_excluded_and_counted(specs_at_450_kelvin):
    valid_spec, corrupt_spec = specs_at_450_kelvin
    assert list(map(len, valid_spec.sources)) == [300, 300]
    assert list(map(len, corrupt_spec.sources)) == [200, 197]
    assert "Left out 2 invalid domains" in valid_spec.notes[-1]
    assert "3 corrupt frames" in corrupt_spec.notes[0]


def test_frame_indices_skip_corrupt_frames(specs_at_450_kelvin, chignolin_trajectory):
    replicas = ReplicaSet(specs_at_450_kelvin[1].sources)
    assert replicas.infer_timestep_ns() == (1.0, [])
    expected_xyz = select_calpha(chignolin_trajectory).xyz[[1297, 903, 1101, 903]] * 10
    np.testing.assert_allclose(replicas.read_frames(np.array([396, 3, 200, 3]))[:, :, CA], expected_xyz, atol=1e-4)


def test_forces_that_copy_coordinates_are_ignored(specs_at_450_kelvin):
    spec = specs_at_450_kelvin[0]
    assert not load_calpha_datasets([spec], ArrayUnits())[0].has_forces
    assert "copy of its coordinates" in spec.notes[0]


def test_each_domain_and_temperature_is_one_dataset(mdcath_directory):
    keys = [(spec.name, spec.temperature_kelvin) for spec in discover_datasets([mdcath_directory])]
    assert keys == [("a", 320), ("a", 450), ("b", 320), ("b", 450)]


def test_runs_are_selected_by_temperature_replica_and_name(mdcath_directory):
    (spec,) = discover_datasets([mdcath_directory], temperature_kelvin=320, names={"a"}, replicas="1-4")
    assert list(map(len, spec.sources)) == [140]


def test_unknown_temperature_lists_valid_values(mdcath_directory):
    with pytest.raises(KinemolError, match="Choose `temperature_kelvin` from 320, 450"):
        discover_datasets([mdcath_directory], temperature_kelvin=300)


def test_single_protein_job_requires_temperature(valid_domain_path):
    with pytest.raises(KinemolError, match="`temperature_kelvin` selects"):
        kinemol.featurize(valid_domain_path)


def test_real_domain_with_caps_and_charmm_names_matches_xtc(shared_data_directory, tmp_path):
    trajectory_path = shared_data_directory / "proteins/md/2hbaA00_320K/trajectory.xtc"
    topology_path = trajectory_path.with_name("topology.pdb")
    xyz = mdtraj.load(trajectory_path, top=topology_path).xyz * 10
    domain_path = write_mdcath_file(tmp_path / "2hbaA00.h5", topology_path, {(320, 0): xyz})
    (dataset,) = load_heavy_atom_datasets(discover_datasets([domain_path]))
    xtc_replicas = ReplicaSet(trajectory_path, topology_path)
    assert dataset.structure.sequence == xtc_replicas.structure.sequence
    assert dataset.temperature_kelvin == 320
    expected_frames = np.concatenate(list(xtc_replicas.iterate_all_chunks()))
    np.testing.assert_allclose(dataset.read_frames(np.arange(500)), expected_frames, atol=1e-4)


@pytest.mark.parametrize("kind", ["marsfm", "cgschnet", "moljepa", "vampnet"])
@pytest.mark.slow
def test_model_trains_and_validates_on_disjoint_splits(
    kind, mdcath_directory, valid_domain_path, quick_recipe_paths, tmp_path, monkeypatch
):
    (tmp_path / "train.csv").write_text("name,seqres\na,X\nc,X\n")
    (tmp_path / "val.csv").write_text("Name;seqres\r\nb;X\r\n")
    output_directory = tmp_path / "model"
    arguments = [
        *("train", kind, mdcath_directory, "--temperature", 450, "--recipe", quick_recipe_paths[kind]),
        *("-o", output_directory, "--split", tmp_path / "train.csv"),
    ]
    assert "both the training and the validation" in run_cli(monkeypatch, *arguments, "--validation", valid_domain_path)
    assert run_cli(monkeypatch, *arguments, "--validation-split", tmp_path / "val.csv") == 0
    run_record = json.loads((output_directory / "run.json").read_text())
    assert [(summary["name"], summary["frames"]) for summary in run_record["inputs"]["ensembles"]] == [("a", 600)]
    assert run_record["inputs"]["validation"] == ["b"]
    assert len({loss for _, loss in run_record["validation_losses"]}) > 3
    assert "1 invalid domains" in " ".join(run_record["notes"])
    assert "Loss on the validation data" in (output_directory / "README.md").read_text()


def test_featurize_reads_selected_replica(valid_domain_path, chignolin_trajectory):
    features = kinemol.featurize(valid_domain_path, complex="alpha-ca", replicas=[1], temperature_kelvin=450)
    expected = kinemol.featurize(chignolin_trajectory[600:900], model=features)
    np.testing.assert_allclose(features.vectors, expected.vectors, atol=0.02)
    assert features.timestep_ns == 1


def test_msm_reads_all_replicas_at_one_temperature(valid_domain_path):
    result = kinemol.msm(valid_domain_path, features="tica", n_states=3, temperature_kelvin=450)
    assert result.metrics["replica_frames"] == [300, 300]


@pytest.mark.slow
def test_evaluate_matches_ensembles_to_domains(mdcath_directory, chignolin_trajectory, tmp_path):
    for domain in "ab":
        kinemol.sample(mdcath_directory / f"mdcath_dataset_{domain}.h5", 20, output=tmp_path / "ensembles" / domain)
    metrics_by_domain = kinemol.evaluate(tmp_path / "ensembles", mdcath_directory, temperature_kelvin=450)["proteins"]
    assert [metrics["frames"]["reference"] for metrics in metrics_by_domain.values()] == [600, 397]
    calpha_trajectory = select_calpha(chignolin_trajectory)
    native_frame = calpha_trajectory[0]  # the first frame at 320 K
    expected_rmsd = 10 * mdtraj.rmsd(calpha_trajectory[300:900], native_frame).mean()
    assert metrics_by_domain["a"]["reference"]["mean_rmsd_angstrom"] == pytest.approx(expected_rmsd, abs=1e-3)


@pytest.mark.slow
def test_fast_folder_protocol_samples_from_every_markov_state(chignolin_trajectory, tmp_path):
    dataset_directory = tmp_path / "chignolin"
    for replica_index in range(3):
        replica_directory = dataset_directory / f"filtered/e{replica_index}"
        replica_directory.mkdir(parents=True)
        replica = chignolin_trajectory[500 * replica_index : 500 * (replica_index + 1)]
        replica.save(replica_directory / f"e{replica_index}.filtered.xtc")
        chignolin_trajectory[:2].atom_slice(range(5)).save(replica_directory / "solvated.xtc")
    chignolin_trajectory[0].save(dataset_directory / "filtered/filtered.pdb")

    options = {"lag_ns": 0.1, "features": "tica", "n_states": 3, "burn_in": 0.1, "starts": 2}
    result = kinemol.msm(dataset_directory, output=tmp_path / "states", **options)
    assert result.metrics["replica_frames"] == [450] * 3
    for start_path in sorted((tmp_path / "states/starts").iterdir()):
        assert mdtraj.rmsd(select_calpha(chignolin_trajectory), select_calpha(mdtraj.load(start_path))).min() < 2e-3
        kinemol.sample(start_path, 5, model="marsfm-mflood-chignolin", output=tmp_path / "generated" / start_path.stem)

    metrics = kinemol.evaluate(
        tmp_path / "generated", dataset_directory, fast_folder=True, lag_ns=0.1, native=TOPOLOGY_PATH
    )
    assert metrics["frames"] == {"ensemble": 30, "reference": 1350}
    assert metrics["fast_folder"]["reference"]["rmsd_angstrom"] < 1.5
