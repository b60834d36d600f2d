"""Files that 0.2.1 wrote (format version 1) open and resume, and the same calls give the same keys and values today.

`release_0_2_1.tar.xz` holds the inputs and the outputs. `write_release_archive.py` wrote it, by running the functions
of the first half of this module against 0.2.1. They take paths relative to the extracted archive.
"""

import csv
import json
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import mdtraj
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from safetensors.numpy import load_file

import kinemol

ARCHIVE = Path(__file__).with_name("release_0_2_1.tar.xz")
STRUCTURE = "inputs/chignolin.pdb"
TRAJECTORY = "inputs/chignolin.xtc"
MODEL_CLASSES = {"marsfm": "MarsFM", "cgschnet": "CGSchNet", "moljepa": "MolJEPAWorld", "vampnet": "VAMPNet"}
TRAJECTORY_OPTIONS = {"top": STRUCTURE, "temperature_kelvin": 390, "device": "cpu"}
SIMULATION_OPTIONS = {"steps": 200, "stride": 10, "replicas": 2, "seed": 3, "device": "cpu"}


def run_simulation(output):
    return kinemol.simulate(STRUCTURE, model="checkpoints/cgschnet", output=output, **SIMULATION_OPTIONS)


def run_training(kind, output):
    """Train on a trajectory in memory, since a stopped run identifies a file by its path and modification time."""
    options = {"recipe": f"recipes/{kind}.toml", "checkpoint_seconds": 0, "temperature_kelvin": 390, "device": "cpu"}
    if kind == "moljepa":
        options["from_model"] = "checkpoints/moljepa"  # it holds the embeddings, so ESM-2 is not downloaded
    return kinemol.train(kind, [mdtraj.load(TRAJECTORY, top=STRUCTURE)], output, **options)


def run_batch(output):
    return kinemol.batch("inputs/manifest.csv", output, n=4, workers=1, device="cpu")


JOBS = {
    "sample": lambda output: kinemol.sample(STRUCTURE, n=12, output=output, device="cpu"),
    "simulate": run_simulation,
    "featurize": lambda output: kinemol.featurize([TRAJECTORY], output=f"{output}/features.npz", **TRAJECTORY_OPTIONS),
    "msm": lambda output: kinemol.msm(
        [TRAJECTORY], features="tica", n_states=4, lag_ns=0.04, output=output, **TRAJECTORY_OPTIONS
    ),
    "forecast": lambda output: kinemol.forecast(TRAJECTORY, horizon_ns=0.04, output=output, **TRAJECTORY_OPTIONS),
    "evaluate": lambda output: kinemol.evaluate("runs/sample", TRAJECTORY, output=output, **TRAJECTORY_OPTIONS),
    "train": lambda output: run_training("marsfm", output),
    "batch": run_batch,
}


def load_calpha_angstrom():
    frames = mdtraj.load(TRAJECTORY, top=STRUCTURE)[::60]
    return 10 * frames.xyz[:, frames.topology.select("name CA")]


def compute_sampled_frames(checkpoint, structure=STRUCTURE):
    model = kinemol.MarsFM.from_pretrained(checkpoint, bfloat16=False)
    return {"xyz_angstrom": 10 * kinemol.sample(structure, n=10, seed=1, model=model, device="cpu").xyz}


def compute_energies(checkpoint):
    output = kinemol.CGSchNet.from_pretrained(checkpoint)(load_calpha_angstrom())
    return {"energy": output.energy, "forces": output.forces}


def compute_simulated_frames(checkpoint):
    return {"xyz_angstrom": 10 * kinemol.simulate(STRUCTURE, model=checkpoint, **SIMULATION_OPTIONS).xyz}


def compute_world_model_outputs(checkpoint):
    """Call every head, each of which must be listed in the config's `trained_heads`."""
    model = kinemol.load_pretrained(checkpoint, prst="round2")
    positions = kinemol.prepare_coords(load_calpha_angstrom()[:2])
    atom_types = torch.full((2, 10), 6)
    conditions = {
        "atom_mask": torch.ones(2, 10),
        "esm_emb": kinemol.esm_embeddings(model, "YYDPETGTWY"),
        "sim_temp": torch.tensor([390.0]),
    }
    latents = model.encode(atom_types, positions, **conditions)
    generated = model.generate_3d(atom_types, positions, z=latents) * model.coord_scale
    return {
        "latents": latents,
        "advanced": kinemol.advance(model, latents, frames=30),
        "displaced": torch.stack([kinemol.advance(model, latents, frames=n, v2=True) for n in (20, 40, 80, 120)]),
        "generated_distances": (generated[:, None] - generated[:, :, None]).norm(dim=-1),
        "distogram": model.distogram(latents, positions)[:, 0],
        "descriptors": model.descriptors(latents, 10),
        "forces": model.forces(atom_types, positions, **conditions),
        "electrostatics": model.electrostatics(atom_types, positions, **conditions),
    }


def compute_features(elements_source):
    frames = mdtraj.load(TRAJECTORY, top=STRUCTURE)[:5]
    return {"vectors": kinemol.featurize([frames], model=elements_source).vectors}


COMPUTATIONS = {
    "bundled_native": lambda: compute_sampled_frames("marsfm-native", "inputs/ubiquitin.pdb"),
    "bundled_mflood": lambda: compute_sampled_frames("marsfm-mflood-chignolin"),
    "bundled_energies": lambda: compute_energies("cgschnet-chignolin"),
    "bundled_dynamics": lambda: compute_simulated_frames("cgschnet-chignolin"),
    "bundled_world": lambda: compute_world_model_outputs("moljepa-world-small"),
    "stored_energies": lambda: compute_energies("checkpoints/cgschnet"),
    "stored_world": lambda: compute_world_model_outputs("checkpoints/moljepa"),
    "stored_elements": lambda: compute_features("runs/featurize/features.npz"),
    "stored_vampnet_elements": lambda: compute_features("checkpoints/vampnet"),
}
# marsfm-native amplifies rounding: another CPU's instruction set moves its atoms by a median of 0.05 Å, and those of
# the other models by less than 1e-4 Å. Two independent frames differ by a median of 1.3 Å.
MEDIAN_TOLERANCES_ANGSTROM = {"bundled_native": 0.15}


def run_computation(name):
    return {key: torch.as_tensor(value).detach().numpy() for key, value in COMPUTATIONS[name]().items()}


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def collect_key_paths(value, prefix=""):
    """Return the dotted path of each key in a JSON value, except under `reasons`, whose keys depend on the data."""
    if isinstance(value, list):
        return {path for element in value for path in collect_key_paths(element, prefix)}
    if not isinstance(value, dict) or prefix.endswith("reasons."):
        return set()
    nested_paths = {path for key, element in value.items() for path in collect_key_paths(element, f"{prefix}{key}.")}
    return {prefix + key for key in value} | nested_paths


def read_keys(path):
    """Return the JSON keys, array names, tensor names or column names of a file."""
    match path.suffix:
        case ".json":
            return collect_key_paths(read_json(path))
        case ".npz":
            with np.load(path) as arrays:
                return set(arrays)
        case ".safetensors":
            return set(load_file(path))
        case ".csv":
            return set(next(csv.reader(path.read_text(encoding="utf-8-sig").splitlines())))
    return set()


def collect_output_keys(directory):
    paths = [path for path in Path(directory).rglob("[!.]*") if path.is_file()]
    return {(path.relative_to(directory).as_posix(), key) for path in paths for key in {"", *read_keys(path)}}


def load_frames(directory):
    return mdtraj.load(f"{directory}/ensemble.xtc", top=f"{directory}/topology.pdb")


def load_checkpoint(kind, directory):
    return getattr(kinemol, MODEL_CLASSES[kind]).from_pretrained(directory)


def run_python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(kinemol.__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture(autouse=True)
def extracted_archive(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMPUTATIONS)
def test_results_equal_release_to_rounding(name):
    results = run_computation(name)
    with np.load(f"expected/{name}.npz") as expected:
        assert results.keys() == set(expected)
        for key, values in results.items():
            if key == "xyz_angstrom":
                assert_frames_close(values, expected[key], MEDIAN_TOLERANCES_ANGSTROM.get(name, 0.02))
            else:
                np.testing.assert_allclose(values, expected[key], rtol=1e-3, atol=1e-3, err_msg=key)


def assert_frames_close(xyz_angstrom, expected_angstrom, median_tolerance_angstrom=0.02):
    assert xyz_angstrom.shape == expected_angstrom.shape
    deviations_angstrom = np.linalg.norm(xyz_angstrom - expected_angstrom, axis=-1)
    assert np.median(deviations_angstrom) < median_tolerance_angstrom
    assert np.quantile(deviations_angstrom, 0.9) < 5 * median_tolerance_angstrom


@pytest.mark.parametrize("kind", MODEL_CLASSES)
def test_checkpoint_loads_every_tensor(kind):
    tensors = load_checkpoint(kind, f"checkpoints/{kind}").state_dict()
    expected = load_file(f"checkpoints/{kind}/model.safetensors")
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor.numpy(), expected[name], err_msg=name)


@pytest.mark.parametrize("kind", MODEL_CLASSES)
def test_checkpoint_keeps_config_and_card_when_saved_again(kind):
    load_checkpoint(kind, f"checkpoints/{kind}").save_pretrained("saved")
    config = read_json("saved/config.json")
    expected = read_json(f"checkpoints/{kind}/config.json")
    assert expected.keys() - config.keys() == set()
    # The values of these fields may be migrated. The tests of the heads and of AutoModel cover their meaning.
    for field in expected.keys() - {"format_version", "transformers_version", "trained_heads", "auto_map"}:
        assert config[field] == expected[field], field
    assert Path("saved/README.md").read_bytes() == Path(f"checkpoints/{kind}/README.md").read_bytes()


@pytest.mark.parametrize(
    "name", ["marsfm-native", "marsfm-mflood-chignolin", "cgschnet-chignolin", "moljepa-world-small"]
)
def test_bundled_checkpoint_keeps_tensor_names(name):
    tensors = load_checkpoint(name.partition("-")[0], name).state_dict()
    assert {key: list(value.shape) for key, value in tensors.items()} == read_json("expected/tensor_shapes.json")[name]


def test_trained_heads_survive_saving():
    load_checkpoint("moljepa", "checkpoints/moljepa").save_pretrained("saved")
    expected = compute_world_model_outputs("checkpoints/moljepa")
    torch.testing.assert_close(compute_world_model_outputs("saved"), expected)


def test_head_absent_from_trained_heads_is_refused():
    config = read_json("checkpoints/moljepa/config.json")
    config["trained_heads"].remove("forces")
    Path("checkpoints/moljepa/config.json").write_text(json.dumps(config), encoding="utf-8")
    with pytest.raises(kinemol.KinemolError, match="force"):
        compute_world_model_outputs("checkpoints/moljepa")


def test_sampler_checkpoint_samples():
    frames = kinemol.sample(STRUCTURE, n=3, model="checkpoints/marsfm")
    assert (frames.n_frames, frames.n_residues) == (3, 10)
    assert np.isfinite(frames.xyz).all()


@pytest.mark.slow
def test_checkpoints_load_with_auto_model(monkeypatch, tmp_path):
    """Run the stored modeling_kinemol.py, in a process that has not imported kinemol."""
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    script = f"""
from transformers import AutoModel
for kind, class_name in {MODEL_CLASSES}.items():
    model = AutoModel.from_pretrained("checkpoints/" + kind, trust_remote_code=True)
    assert type(model).__name__ == class_name, type(model)
"""
    run_python("-c", script)


def test_features_load():
    features = kinemol.Features.load("runs/featurize/features.npz")
    with np.load("runs/featurize/features.npz") as expected:
        np.testing.assert_array_equal(features.vectors, expected["features"])
        assert list(features.lengths) == expected["lengths"].tolist()
        assert features.timestep_ns == expected["timestep_ns"]
        assert features.complex == "mflood"
        assert features.elements.hash == str(expected["elements_hash"])


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_job_writes_files_and_keys_of_release(job):
    JOBS[job]("output")
    expected = {tuple(entry) for entry in read_json("expected/output_keys.json")[job]}
    assert sorted(expected - collect_output_keys("output")) == []


def test_msm_result_attributes():
    result = JOBS["msm"](None)
    np.testing.assert_allclose(result.populations @ result.transition_matrix, result.populations, atol=1e-5)
    assert result.timescales_ns[0] == pytest.approx(result.metrics["timescales_ns"][0], abs=1e-5)
    assert [len(path) for path in result.paths] == [300]


@pytest.mark.slow
def test_forecast_result_attributes():
    result = JOBS["forecast"](None)
    assert result.method in result.metrics["mse_over_persistence"]
    assert len(result.mean_structures) == 1
    assert result.latents.shape == (1, 32)
    assert result.expected_angstrom.shape == result.low_angstrom.shape == (1, 37)
    assert (result.low_angstrom < result.high_angstrom).all()
    assert len(result.relaxation_times_ns) > 0


@pytest.mark.parametrize(
    ("plot_name", "job"), [("implied_timescales", "msm"), ("chapman_kolmogorov", "msm"), ("forecast_skill", "forecast")]
)
def test_stored_metrics_plot(plot_name, job):
    assert isinstance(getattr(kinemol.plots, plot_name)(read_json(f"runs/{job}/metrics.json")), Figure)


def test_stored_run_evaluates_to_release_scores():
    scores = JOBS["evaluate"](None)
    expected = read_json("runs/evaluate/metrics.json")
    for key in ("rmsf_r", "rg_jsd", "bond_rmsz"):
        assert scores[key] == pytest.approx(expected[key], abs=1e-2), key


@pytest.mark.parametrize("job", ["sample", "simulate"])
def test_stored_run_is_refused_by_kinetic_jobs(job):
    with pytest.raises(kinemol.KinemolError, match="time"):
        kinemol.forecast(f"runs/{job}/ensemble.xtc", horizon_ns=0.001, top=f"runs/{job}/topology.pdb")


def test_stored_run_is_replaced_only_with_overwrite():
    Path("runs/sample/notes.txt").write_text("user data", encoding="utf-8")
    with pytest.raises(kinemol.KinemolError):
        kinemol.sample(STRUCTURE, n=3, output="runs/sample")
    assert load_frames("runs/sample").n_frames == 12
    kinemol.sample(STRUCTURE, n=3, output="runs/sample", overwrite=True)
    assert load_frames("runs/sample").n_frames == 3
    assert Path("runs/sample/notes.txt").read_text(encoding="utf-8") == "user data"


def test_stopped_simulation_resumes():
    with np.load("stopped/simulate/unfinished/state.npz") as state:
        stopped_step = int(state["steps"][0])
    assert 0 < stopped_step < SIMULATION_OPTIONS["steps"]
    run_simulation("stopped/simulate")
    assert read_json("stopped/simulate/run.json")["resumed_at_step"] == stopped_step
    assert not Path("stopped/simulate/unfinished").exists()
    assert_frames_close(10 * load_frames("stopped/simulate").xyz, 10 * load_frames("runs/simulate").xyz)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODEL_CLASSES)
def test_stopped_training_resumes(kind):
    output = Path("stopped", kind)
    stage_count = len(list(output.glob("unfinished/*.pt")))
    run_training(kind, output)
    run = read_json(output / "run.json")
    assert len(run["resumed"]) == stage_count > 0
    assert run["final_training_loss"] == pytest.approx(read_json("expected/losses.json")[kind], rel=0.02)
    assert not (output / "unfinished").exists()


@pytest.mark.slow
def test_batch_recognises_stored_item():
    """A new release may compute the item again, but must not report it as foreign or damaged."""
    (row,) = run_batch("runs/batch")
    assert row["status"] in ("kept", "replaced"), row
    assert load_frames("runs/batch/peptide").n_frames == 4


@pytest.mark.slow
def test_command_line_trains_from_stored_recipe():
    arguments = (
        f"train cgschnet {TRAJECTORY} --top {STRUCTURE} --temperature 390 --recipe recipes/cgschnet.toml -o model"
    )
    run_python("-m", "kinemol", *arguments.split())
    recipe = read_json("model/run.json")["settings"]["recipe"]
    expected = tomllib.loads(Path("recipes/cgschnet.toml").read_text(encoding="utf-8"))
    for table in ("model", "data", "optimiser"):
        assert {key: recipe[table][key] for key in expected[table]} == expected[table]
