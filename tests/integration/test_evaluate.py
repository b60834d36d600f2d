"""`evaluate`, against mdtraj and constructed cases."""

import json

import mdtraj
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy
from support.processes import run_cli
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError, demo_data

NATIVE_PATH = demo_data.STRUCTURE


def compute_shared_probabilities(first, second, bins):
    edges = np.histogram_bin_edges(np.concatenate([first, second]).astype(float), bins)
    return [np.histogram(values.astype(float), edges)[0] / len(values) for values in (first, second)]


def select_atoms(trajectory, selection):
    return trajectory.atom_slice(trajectory.topology.select(selection))


@pytest.fixture(scope="module")
def trajectory(chignolin_trajectory):
    return select_atoms(chignolin_trajectory, "name != OXT")


@pytest.fixture(scope="module")
def generated(trajectory):
    return trajectory[:700]


@pytest.fixture(scope="module")
def reference(trajectory):
    return trajectory[700:]


@pytest.fixture(scope="module")
def paper_metrics(generated, reference):
    return kinemol.evaluate(generated, reference, native=NATIVE_PATH, temperature_kelvin=390)


@pytest.fixture(scope="module")
def mdtraj_observables(generated, reference):
    """The observables of the reference and of the generated frames, computed with mdtraj."""
    native = mdtraj.load(NATIVE_PATH)
    calpha_indices = generated.topology.select("name CA")
    masses = np.array([atom.element.mass for atom in generated.topology.atoms])
    pairs = np.array(
        [(first, second) for first in calpha_indices for second in calpha_indices[calpha_indices > first][3:]]
    )
    native_distances = 10 * mdtraj.compute_distances(native, pairs)[0]
    is_contact = native_distances < 10

    def compute_observables(frames):
        superposed = frames.atom_slice(calpha_indices).superpose(reference[0].atom_slice(calpha_indices))
        excess_distances = 10 * mdtraj.compute_distances(frames, pairs[is_contact]) - 1.2 * native_distances[is_contact]
        centred_xyz = frames.xyz - mdtraj.compute_center_of_mass(frames)[:, None]
        return {
            "rmsf": 10 * mdtraj.rmsf(superposed, None),
            "rg": 10 * np.sqrt(np.average((centred_xyz**2).sum(axis=-1), axis=1, weights=masses)),
            "ssf": np.isin(mdtraj.compute_dssp(frames, simplified=False), list("GHIEB")).mean(axis=1),
            "fnc": (1 / (1 + np.exp(np.clip(5 * excess_distances, -50, 50)))).mean(axis=1),
            "rmsd": 10 * mdtraj.rmsd(frames.atom_slice(calpha_indices), native.atom_slice(calpha_indices)),
            "pairwise_rmsd": np.mean([10 * mdtraj.rmsd(superposed, superposed, index) for index in range(len(frames))]),
        }

    return {"reference": compute_observables(reference), "generated": compute_observables(generated)}


def test_flexibility_matches_mdtraj(paper_metrics, mdtraj_observables):
    expected = mdtraj_observables["generated"]
    expected_correlation = np.corrcoef(mdtraj_observables["reference"]["rmsf"], expected["rmsf"])[0, 1]
    assert paper_metrics["rmsf_r"] == pytest.approx(expected_correlation, abs=1e-4)
    assert paper_metrics["pairwise_rmsd_angstrom"] == pytest.approx(expected["pairwise_rmsd"], rel=0.02)


@pytest.mark.parametrize(
    ("name", "unit_suffix"), [("rg", "_angstrom"), ("ssf", ""), ("fnc", ""), ("rmsd", "_angstrom")]
)
def test_means_match_mdtraj(paper_metrics, mdtraj_observables, name, unit_suffix):
    key = f"mean_{name}{unit_suffix}"
    assert paper_metrics[key] == pytest.approx(mdtraj_observables["generated"][name].mean(), abs=1e-3)
    assert paper_metrics["reference"][key] == pytest.approx(mdtraj_observables["reference"][name].mean(), abs=1e-3)


@pytest.mark.parametrize("name", ["rg", "ssf", "fnc"])
def test_divergences_match_scipy(paper_metrics, mdtraj_observables, name):
    reference_probabilities, generated_probabilities = compute_shared_probabilities(
        mdtraj_observables["reference"][name], mdtraj_observables["generated"][name], 100
    )
    expected_jsd = jensenshannon(reference_probabilities, generated_probabilities) ** 2
    expected_kl = entropy(reference_probabilities, np.where(generated_probabilities, generated_probabilities, 1e-5))
    assert paper_metrics[f"{name}_jsd"] == pytest.approx(expected_jsd, abs=2e-3)
    assert paper_metrics[f"{name}_kl"] == pytest.approx(expected_kl, rel=0.05)


def test_folding_free_energy_matches_definition(paper_metrics, mdtraj_observables):
    fnc = mdtraj_observables["generated"]["fnc"]
    folded_fraction = (1 / (1 + np.exp(-20 * (fnc - paper_metrics["fnc_threshold"])))).mean()
    expected = -0.0019872 * 390 * np.log(folded_fraction / (1 - folded_fraction))
    assert paper_metrics["delta_g_kcal_per_mol"] == pytest.approx(expected, abs=1e-3)


def test_ramachandran_fraction_matches_mdtraj(paper_metrics, generated):
    glycine_index = 5
    phi = np.delete(np.degrees(mdtraj.compute_phi(generated)[1][:, :-1]), glycine_index, axis=1)
    psi = np.delete(np.degrees(mdtraj.compute_psi(generated)[1][:, 1:]), glycine_index, axis=1)
    expected = ((phi < -20) & (psi > -120) & (psi < 50)).mean()
    assert paper_metrics["ramachandran_alpha"] == pytest.approx(expected, abs=0.02)


@pytest.fixture(scope="module")
def upstream_metrics(generated, reference):
    return kinemol.evaluate(generated, reference, protocol="Upstream")


def test_upstream_protocol_scores_heavy_atoms_of_first_500_frames(upstream_metrics, generated, reference):
    rmsfs = [mdtraj.rmsf(frames.superpose(reference[0]), None) for frames in (reference[:], generated[:500])]
    expected_rg_angstrom = 10 * mdtraj.compute_rg(generated[:500]).mean()
    assert upstream_metrics["frames"]["ensemble"] == 500
    assert upstream_metrics["rmsf_heavy_r"] == pytest.approx(np.corrcoef(rmsfs)[0, 1], abs=1e-4)
    assert upstream_metrics["mean_rg_angstrom"] == pytest.approx(expected_rg_angstrom, abs=1e-3)


def test_upstream_protocol_does_not_superpose_pairs(upstream_metrics, generated, reference):
    def compute_all_rmsds(first_xyz, second_xyz):
        return np.sqrt(((first_xyz[:, None] - second_xyz) ** 2).sum(axis=-1).mean(axis=-1)).ravel()

    anchor = select_atoms(reference[0], "name CA")
    reference_xyz = 10 * select_atoms(reference, "name CA").superpose(anchor).xyz
    generated_xyz = 10 * select_atoms(generated[:500], "name CA").superpose(anchor).xyz
    rng = np.random.RandomState(137)
    reference_rmsds = compute_all_rmsds(
        reference_xyz[rng.randint(0, 800, 500)], reference_xyz[rng.randint(0, 800, 500)]
    )
    generated_rmsds = compute_all_rmsds(generated_xyz, generated_xyz)
    expected_jsd = jensenshannon(*compute_shared_probabilities(reference_rmsds, generated_rmsds, 50), base=2) ** 2
    assert upstream_metrics["pairwise_rmsd_angstrom"] == pytest.approx(generated_rmsds.mean(), abs=1e-3)
    assert upstream_metrics["pairwise_rmsd_jsd"] == pytest.approx(expected_jsd, abs=1e-4)


def test_identical_ensembles_have_zero_divergence(trajectory):
    metrics = kinemol.evaluate(trajectory, trajectory, temperature_kelvin=390)
    divergences = {name: value for name, value in metrics.items() if name.endswith(("_jsd", "_kl"))}
    assert metrics["rmsf_r"] == 1
    assert divergences == pytest.approx(dict.fromkeys(divergences, 0), abs=1e-3)


def test_metrics_are_invariant_to_atom_order_and_numbering(generated, reference, paper_metrics):
    topology = mdtraj.Topology()
    chain = topology.add_chain("Z")
    atom_order = []
    for original_residue in generated.topology.residues:
        residue = topology.add_residue(original_residue.name, chain, original_residue.resSeq + 100)
        for atom in reversed(list(original_residue.atoms)):
            topology.add_atom(atom.name, atom.element, residue)
            atom_order.append(atom.index)
    reordered = mdtraj.Trajectory(generated.xyz[:, atom_order], topology)
    assert kinemol.evaluate(reordered, reference, native=NATIVE_PATH, temperature_kelvin=390) == paper_metrics


def test_calpha_ensemble_is_scored_without_secondary_structure(generated, reference, paper_metrics):
    metrics = kinemol.evaluate(select_atoms(generated, "name CA"), reference)
    assert (metrics["matched_residues"], metrics["matched_atoms"]) == (10, 10)
    assert metrics["ssf_jsd"] is None
    assert "ssf" in metrics["reasons"]
    assert metrics["rmsf_r"] == paper_metrics["rmsf_r"]


def test_partial_backbone_is_scored_on_shared_atoms(generated, reference):
    metrics = kinemol.evaluate(select_atoms(generated, "backbone and resid > 0"), reference)
    assert (metrics["matched_residues"], metrics["matched_atoms"]) == (9, 36)
    assert metrics["ssf_jsd"] is not None
    assert "ssf" not in metrics["reasons"]


@pytest.fixture
def chain_texts():
    return [format_pdb_chain(), format_pdb_chain("MKTAYIAKQRQISFVKSHFS", "B", shift=(14, 0, 0))]


def test_chains_match_in_any_order(tmp_path, chain_texts):
    dimer = mdtraj.load(write_pdb_text(tmp_path, "".join(chain_texts)))
    reversed_dimer = mdtraj.load(write_pdb_text(tmp_path, "".join(reversed(chain_texts))))
    metrics = kinemol.evaluate(dimer, reversed_dimer)
    assert metrics["matched_residues"] == 47
    assert metrics["mean_rmsd_angstrom"] < 1e-3
    assert metrics["rmsf_r"] is None


def test_different_protein_is_rejected(tmp_path, chain_texts, trajectory):
    dimer = mdtraj.load(write_pdb_text(tmp_path, "".join(chain_texts)))
    with pytest.raises(KinemolError, match="same protein"):
        kinemol.evaluate(dimer, trajectory)


def test_free_energy_is_null_without_unfolded_frames(trajectory):
    rmsds_nm = mdtraj.rmsd(trajectory, mdtraj.load(NATIVE_PATH), atom_indices=trajectory.topology.select("name CA"))
    metrics = kinemol.evaluate(trajectory[rmsds_nm < 0.08], trajectory, native=NATIVE_PATH, temperature_kelvin=390)
    assert metrics["delta_g_kcal_per_mol"] is None
    assert metrics["reasons"]["delta_g"] == "The ensemble never samples the unfolded state."
    assert metrics["reference"]["delta_g_kcal_per_mol"] is not None


def test_free_energy_requires_temperature(trajectory):
    assert "--temperature" in kinemol.evaluate(trajectory[:50], trajectory)["reasons"]["delta_g"]


@pytest.mark.slow
def test_fast_folder_weights_remove_bias_of_short_runs(two_state_dataset):
    """Every segment starts open, so half of the frames are open. At equilibrium a quarter are."""
    replicas = [mdtraj.load(path, top=two_state_dataset.top) for path in two_state_dataset.files]
    segments = [
        replica[start_index : start_index + 12]
        for replica, states in zip(replicas, two_state_dataset.paths, strict=True)
        for start_index in np.flatnonzero(states[:-12])[::3]
    ]
    options = {"native": two_state_dataset.top, "temperature_kelvin": 300, "timestep_ns": 0.01, "lag_ns": 0.01}
    unweighted = kinemol.evaluate(replicas[0], segments, **options)
    weighted = kinemol.evaluate(replicas[0], segments, fast_folder=True, **options)
    calpha_indices = replicas[0].topology.select("name CA")
    open_rmsd_angstrom = 10 * mdtraj.rmsd(replicas[0], replicas[0], atom_indices=calpha_indices).max()

    def estimate_closed_fraction(metrics):
        return np.interp(metrics["reference"]["mean_rmsd_angstrom"], [0, open_rmsd_angstrom], [1, 0])

    assert estimate_closed_fraction(unweighted) < 0.55
    assert estimate_closed_fraction(weighted) == pytest.approx(0.75, abs=0.08)
    native_state = weighted["fast_folder"]["reference"]
    assert native_state["rmsd_angstrom"] < 0.15
    assert native_state["gdt_ts"] == 1
    assert native_state["delta_g_kcal_per_mol"] > 0


@pytest.mark.slow
def test_command_scores_sample_output_and_oracle(two_state_dataset, tmp_path, monkeypatch):
    def run_evaluate(ensemble_path, output_directory):
        reference_arguments = ["--reference", *two_state_dataset.files, "--top", two_state_dataset.top]
        assert run_cli(monkeypatch, "evaluate", ensemble_path, *reference_arguments, "-o", output_directory) == 0
        return json.loads((output_directory / "metrics.json").read_text())

    kinemol.sample(NATIVE_PATH, 30, output=tmp_path / "sampled")
    metrics = run_evaluate(tmp_path / "sampled", tmp_path / "from_directory")
    assert run_evaluate(tmp_path / "sampled/ensemble.xtc", tmp_path / "from_file") == metrics
    assert metrics["frames"] == {"ensemble": 30, "reference": 3600}
    assert metrics["oracle"]["rmsf_r"] > 0.99
    assert metrics["oracle"]["rg_jsd"] < 0.05 < metrics["rg_jsd"]


@pytest.mark.slow
def test_directory_of_proteins_is_aggregated(trajectory, tmp_path):
    """Each ensemble is its reference's first replica, and the proteins differ in amplitude."""

    def write_replicas(directory, amplitude, replica_count):
        xyz = superposed.xyz[0] + amplitude * (superposed.xyz - superposed.xyz[0])
        directory.mkdir(parents=True)
        trajectory[0].save(directory / "topology.pdb")
        for index in range(replica_count):
            mdtraj.Trajectory(xyz, trajectory.topology)[index::2].save(directory / f"{index}.xtc")

    superposed = trajectory[:300].superpose(trajectory[0])
    for name, amplitude in (("a", 0.2), ("=b", 0.4), ("c", 0.6)):
        write_replicas(tmp_path / "ensembles" / name, amplitude, replica_count=1)
        write_replicas(tmp_path / "references" / name, amplitude, replica_count=2)
    write_replicas(tmp_path / "ensembles" / "no reference", 1, replica_count=1)
    metrics = kinemol.evaluate(tmp_path / "ensembles", tmp_path / "references", output=tmp_path / "out")
    assert sorted(metrics["proteins"]) == ["=b", "a", "c"]
    assert metrics["warnings"] == ["no reference has no reference of that name."]
    for scores in (metrics, metrics["oracle"]):
        assert min(scores["pairwise_rmsd_r"], scores["global_rmsf_r"], scores["per_target_rmsf_r"]) > 0.99
    assert "\n'=b," in (tmp_path / "out/summary.csv").read_text()


@pytest.mark.parametrize("command", [["featurize"], ["evaluate", "--reference", NATIVE_PATH, "--protocol", "paper"]])
def test_cpu_only_commands_validate_device(command, tmp_path, monkeypatch):
    arguments = [*command, NATIVE_PATH, "-o", tmp_path / "out", "--device"]
    assert "not available" in run_cli(monkeypatch, *arguments, "cuda:99")
    assert not (tmp_path / "out").exists()
    assert run_cli(monkeypatch, *arguments, "cpu") == 0
