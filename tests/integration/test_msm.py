"""`featurize` and `msm`, on a process with known kinetics."""

import csv
import json
from types import SimpleNamespace

import mdtraj
import numpy as np
import pytest
from deeptime.decomposition import TICA
from support.processes import run_cli

import kinemol
from kinemol import KinemolError
from kinemol.homology import diagrams
from kinemol.inference import featurization
from kinemol.inference.kinetics.vampnet_features import get_structure_elements

SLOWEST_TIMESCALE_NS = -0.01 / np.log(0.84)


@pytest.fixture(scope="module")
def replicas(two_state_dataset):
    return [mdtraj.load(path, top=two_state_dataset.top) for path in two_state_dataset.files]


@pytest.fixture(scope="module")
def featurize_run(tmp_path_factory, two_state_dataset, replicas):
    """The command `featurize`, run on replicas of 150 and 40 frames."""
    directory = tmp_path_factory.mktemp("featurize")
    trajectory_paths = [directory / "0.xtc", directory / "1.xtc"]
    replicas[0][:150].save(trajectory_paths[0])
    replicas[1][:40].save(trajectory_paths[1])
    output_path = directory / "features.npz"
    arguments = ["featurize", *trajectory_paths, "--top", two_state_dataset.top, "-o", output_path]
    with pytest.MonkeyPatch.context() as monkeypatch:
        assert run_cli(monkeypatch, *arguments) == 0
    return SimpleNamespace(
        arguments=arguments,
        output_path=output_path,
        features=kinemol.Features.load(output_path),
        second_replica=replicas[1][:40],
    )


def test_featurize_output_matches_direct_computation(featurize_run):
    features = featurize_run.features
    assert features.vectors.shape == (190, 384)
    assert features.lengths == [150, 40]
    assert features.timestep_ns == 0.01
    structure = kinemol.read_structure(featurize_run.second_replica[7])
    frame_diagrams = diagrams(structure.atoms_angstrom, structure.atom_index[:, 1], structure.atom_residue_indices)
    np.testing.assert_allclose(features.replicas[1][7], features.elements.transform([frame_diagrams])[0], atol=1e-3)


def test_featurize_requires_overwrite_for_existing_output(featurize_run, monkeypatch):
    assert "--overwrite" in run_cli(monkeypatch, *featurize_run.arguments)


def test_featurize_reuses_elements_only_with_model(featurize_run):
    features = featurize_run.features
    assert kinemol.featurize(featurize_run.second_replica).elements.hash != features.elements.hash
    reused = kinemol.featurize(featurize_run.second_replica, model=featurize_run.output_path)
    np.testing.assert_allclose(reused.vectors, features.replicas[1], atol=1e-5)


def test_featurize_rejects_elements_of_other_complex(featurize_run):
    with pytest.raises(KinemolError, match="cannot describe alpha"):
        kinemol.featurize(featurize_run.second_replica, model=featurize_run.features, complex="alpha")


def test_truncated_features_file_is_rejected(featurize_run, tmp_path):
    truncated_path = tmp_path / "features.npz"
    truncated_path.write_bytes(featurize_run.output_path.read_bytes()[:999])
    with pytest.raises(KinemolError, match="truncated"):
        kinemol.Features.load(truncated_path)


@pytest.mark.parametrize("features", ["mflood", "rg-ssf", "tica", "tica-torsions"])
@pytest.mark.slow
def test_msm_recovers_known_populations_and_timescale(two_state_dataset, features):
    result = kinemol.msm(two_state_dataset.files, top=two_state_dataset.top, features=features, n_states=2, lag_ns=0.02)
    assert (np.array(result.paths) == two_state_dataset.paths).mean() > 0.99
    assert result.timescales_ns[0] == pytest.approx(SLOWEST_TIMESCALE_NS, rel=0.15)
    lower_bound, upper_bound = result.metrics["population_intervals"][1]
    assert lower_bound < 0.25 < upper_bound < lower_bound + 0.15
    assert result.metrics["vamp2"] == pytest.approx(1 + 0.84**4, abs=0.08)
    assert result.metrics["ck_rmse"] < 0.03
    assert result.metrics["pi_js"] < 1e-3


def test_tica_timescales_match_deeptime(replicas):
    calpha_indices = replicas[0].topology.select("name CA")
    pairs = [(calpha_indices[first], calpha_indices[second]) for first in range(10) for second in range(first + 2, 10)]
    expected_model = TICA(lagtime=3).fit_fetch([10 * mdtraj.compute_distances(replica, pairs) for replica in replicas])
    timescales_ns = kinemol.msm(replicas, features="tica", lag_ns=0.03).metrics["tica_timescales_ns"]
    np.testing.assert_allclose(timescales_ns[:3], expected_model.timescales(lagtime=3)[:3] * 0.01, rtol=1e-3)


@pytest.mark.parametrize(
    ("dataset_name", "pattern", "features", "lag_ns", "published_ns"),
    [
        ("chignolin_md", "train_?.xtc", "tica", 0.1, [1.10, 0.53]),
        ("peptides/pentapeptide_WLALL", "traj_*.xtc", "tica-torsions", 0.5, [3.70, 2.77, 2.00]),
    ],
)
@pytest.mark.slow
def test_tica_timescales_match_published_values(
    shared_data_directory, dataset_name, pattern, features, lag_ns, published_ns
):
    directory = shared_data_directory / dataset_name
    paths = sorted(directory.glob(pattern))
    result = kinemol.msm(paths, top=directory / "topology.pdb", features=features, lag_ns=lag_ns)
    assert result.metrics["tica_timescales_ns"][: len(published_ns)] == pytest.approx(published_ns, abs=0.011)


@pytest.fixture(scope="module")
def msm_output_directory(tmp_path_factory, two_state_dataset):
    """The output of the command `msm` with four states, and automatic features and lag."""
    directory = tmp_path_factory.mktemp("msm")
    arguments = ["msm", *two_state_dataset.files, "--top", two_state_dataset.top, "-o", directory, "--states", 4]
    with pytest.MonkeyPatch.context() as monkeypatch:
        assert run_cli(monkeypatch, *arguments) == 0
    return directory


@pytest.mark.slow
def test_msm_command_selects_features_and_lag(msm_output_directory):
    metrics = json.loads((msm_output_directory / "metrics.json").read_text())
    scores = {name: entry["vamp2"] for name, entry in metrics["cross_validation"].items()}
    assert len(scores) == 4
    assert scores[metrics["features"]] == max(scores.values())
    assert metrics["lag_ns"] < SLOWEST_TIMESCALE_NS
    assert metrics["timescales_ns"][0] == pytest.approx(SLOWEST_TIMESCALE_NS, rel=0.15)


@pytest.mark.slow
def test_msm_command_writes_structure_of_each_state(msm_output_directory, two_state_dataset):
    rows = list(csv.DictReader((msm_output_directory / "states.csv").read_text().splitlines()))
    states = np.load(msm_output_directory / "msm.npz")["states"]
    assert sum(float(row["population"]) for row in rows) == pytest.approx(1, abs=1e-4)
    for row in rows:
        trajectory_path = two_state_dataset.folder / row["trajectory"]
        frame_index = int(row["frame"])
        frame = mdtraj.load_frame(trajectory_path, frame_index, top=two_state_dataset.top)
        assert mdtraj.rmsd(frame, mdtraj.load(msm_output_directory / row["file"]))[0] < 2e-3
        assert states[1200 * two_state_dataset.files.index(trajectory_path) + frame_index] == int(row["state"])


@pytest.mark.slow
def test_msm_report_has_all_figures(msm_output_directory):
    assert (msm_output_directory / "report.html").read_text().count("<svg") == 5


@pytest.mark.slow
def test_homology_features_are_cached_by_content(two_state_dataset, monkeypatch):
    options = {"top": two_state_dataset.top, "features": "mflood", "n_states": 2, "lag_ns": 0.02}
    first_result = kinemol.msm(two_state_dataset.files, **options)
    monkeypatch.setattr(featurization, "diagrams", lambda *_: 1 / 0)
    cached_result = kinemol.msm(two_state_dataset.files, **options)
    np.testing.assert_array_equal(cached_result.coordinates[0], first_result.coordinates[0])
    with pytest.raises(ZeroDivisionError):
        kinemol.msm(two_state_dataset.files[:2], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lag", "50ns"], "usable range is 0.01 to 1.71 ns"),
        (["--lag", "1ps"], "usable range"),
        (["--features", "pca"], "Choose from mflood"),
        (["--model", "marsfm-native"], "a VAMPNet is needed"),
    ],
)
def test_invalid_option_is_reported_without_output(tmp_path, two_state_dataset, monkeypatch, options, message):
    arguments = ["msm", *two_state_dataset.files, "--top", two_state_dataset.top, "-o", tmp_path / "out", *options]
    assert message in run_cli(monkeypatch, *arguments)
    assert list(tmp_path.iterdir()) == []


def test_too_few_frames_are_rejected(replicas):
    with pytest.raises(KinemolError, match="too little data"):
        kinemol.msm(replicas[0][:10])


@pytest.fixture(scope="module")
def shared_vampnet(tmp_path_factory, two_state_dataset, replicas):
    """A VAMPNet trained on chignolin and on chignolin without its first residue."""
    directory = tmp_path_factory.mktemp("vampnet")
    truncated_replica = replicas[1].atom_slice(replicas[1].topology.select("resid > 0"))
    truncated_directory = directory / "short"
    truncated_directory.mkdir()
    truncated_replica.save(truncated_directory / "run.xtc")
    truncated_replica[0].save(truncated_directory / "topology.pdb")
    model_directory = directory / "model"
    arguments = ["train", "vampnet", two_state_dataset.folder, truncated_directory, "-o", model_directory]
    with pytest.MonkeyPatch.context() as monkeypatch:
        assert run_cli(monkeypatch, *arguments, "--lag", "20ps") == 0
    model = kinemol.VAMPNet.from_pretrained(model_directory)
    return SimpleNamespace(directory=model_directory, model=model, truncated_replica=truncated_replica)


@pytest.mark.slow
def test_shared_vampnet_recovers_states_of_both_proteins(shared_vampnet, two_state_dataset, replicas):
    for trajectory in (replicas[1], shared_vampnet.truncated_replica):
        result = kinemol.msm(trajectory, model=shared_vampnet.model, n_states=2, lag_ns=0.02)
        assert (result.paths[0] == two_state_dataset.paths[1]).mean() > 0.99


@pytest.mark.slow
def test_featurize_uses_elements_of_vampnet(shared_vampnet, replicas):
    features = kinemol.featurize(replicas[1][:5], model=shared_vampnet.directory)
    assert features.elements.hash == get_structure_elements(shared_vampnet.model).hash


@pytest.mark.slow
def test_fine_tuned_vampnet_retains_elements_and_narrows_domain(shared_vampnet, replicas, tmp_path):
    fine_tuned = kinemol.train(
        "vampnet", shared_vampnet.truncated_replica, tmp_path / "tuned", from_model=shared_vampnet.model, lag_ns=0.02
    )
    assert get_structure_elements(fine_tuned).hash == get_structure_elements(shared_vampnet.model).hash
    with pytest.raises(KinemolError, match="only the sequences"):
        kinemol.msm(replicas[1], model=fine_tuned)
