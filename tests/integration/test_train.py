"""The `train` workflow and command, from trajectory files to a model that runs."""

import json

import mdtraj
import numpy as np
import pytest
import torch
from support.processes import run_cli
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError, demo_data
from kinemol.configs.recipe import read_marsfm_recipe
from kinemol.data.discovery import discover_datasets
from kinemol.data.heavy_atom_dataset import load_heavy_atom_datasets
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.protein.geometry import radians_to_sin_cos
from kinemol.protein.residue_frames import CHI1_INDEX, build_atoms
from kinemol.utils.errors import InvalidParameterError

TINY_MODEL = "embed_dim = 32\nnum_layers = 1\nmha_heads = 2\nipa_heads = 1\nipa_head_dim = 4\nipa_qk = 2\nipa_v = 2\n"
ELASTIC_SOURCE = 'source = "elastic"\nwindow = 2\nipa_neighbours = 4\nfirst_generation = 1.0\n'


def write_recipe(directory, model_fields="", step_count=5):
    path = directory / "recipe.toml"
    path.write_text(
        f"[model]\n{TINY_MODEL}{model_fields}"
        "[data]\nstarts_per_step = 6\nsamples_per_start = 4\nstarts_per_trajectory = 8\n"
        f"[optimiser]\nsteps = {step_count}\nlearning_rate = 4e-3\nwarmup_steps = 10\n"
    )
    return path


def write_derived_recipe(directory, base_name, optimiser_fields):
    path = directory / "recipe.toml"
    path.write_text(
        f'extends = "{base_name}"\n[model]\n{TINY_MODEL}'
        f'[data]\nvampnet = "laptop"\nstates = 4\n[optimiser]\n{optimiser_fields}\n'
    )
    return path


@pytest.fixture
def rotamer_files(tmp_path, chignolin_path):
    """A trajectory in which χ1 of Glu5 is at -60° in three frames of four and otherwise at 180°, and its topology."""
    structure = kinemol.read_structure(chignolin_path)
    rng = np.random.default_rng(0)
    chi1_degrees = np.where(np.arange(200) % 4, -60, 180) + rng.normal(0, 8, 200)
    torsions = np.tile(structure.torsions, (200, 1, 1, 1))
    torsions[:, 4, CHI1_INDEX] = radians_to_sin_cos(np.radians(chi1_degrees))
    xyz = build_atoms(structure.frames, torsions, structure.aatype) + rng.normal(0, 0.3, (200, 10, 1, 3)) * 0.2
    trajectory = to_mdtraj_trajectory(structure, xyz[:, structure.atom_mask])
    trajectory.save(tmp_path / "trajectory.xtc")
    trajectory[0].save(tmp_path / "topology.pdb")
    return tmp_path / "trajectory.xtc", tmp_path / "topology.pdb"


@pytest.mark.slow
@pytest.mark.parametrize("model_fields", ["", ELASTIC_SOURCE], ids=["gaussian", "elastic"])
def test_trained_flow_reproduces_rotamer_populations(tmp_path, rotamer_files, model_fields):
    trajectory, top = rotamer_files
    recipe = write_recipe(tmp_path, model_fields, 700)
    kinemol.train("marsfm", trajectory, tmp_path / "model", top=top, recipe=recipe, temperature_kelvin=300)
    ensemble = kinemol.sample(top, 200, model=tmp_path / "model", raw=True)
    atom_indices = [[ensemble.topology.residue(4).atom(name).index for name in ("N", "CA", "CB", "CG")]]
    chi1_degrees = np.degrees(mdtraj.compute_dihedrals(ensemble, atom_indices))
    assert (np.abs(chi1_degrees + 60) < 50).mean() == pytest.approx(0.75, abs=0.15)
    assert (np.abs(chi1_degrees) > 130).mean() == pytest.approx(0.25, abs=0.15)


@pytest.mark.slow
def test_fine_tuning_is_reproducible_and_restricts_domain(tmp_path, rotamer_files, monkeypatch):
    trajectory, top = rotamer_files
    recipe = write_recipe(tmp_path, ELASTIC_SOURCE)
    options = ["--top", top, "--recipe", recipe, "--from", "marsfm-native", "--temperature", 310]
    output = tmp_path / "first"
    repeated_output = tmp_path / "second"
    for directory in (output, repeated_output):
        assert run_cli(monkeypatch, "train", "marsfm", trajectory, "-o", directory, *options) == 0
    assert (output / "model.safetensors").read_bytes() == (repeated_output / "model.safetensors").read_bytes()
    assert json.loads((output / "run.json").read_text())["model"]["from"] == "marsfm-native"
    assert "trajectory.xtc: 10 residues, 200 frames, 310 K" in (output / "README.md").read_text()
    with pytest.raises(KinemolError, match="310 K only"):
        kinemol.sample(top, 2, model=output, temperature_kelvin=300)
    with pytest.raises(KinemolError, match="only the sequences"):
        kinemol.sample(write_pdb_text(tmp_path, format_pdb_chain()), 2, model=output)


@pytest.mark.parametrize(
    "index_text",
    [
        "name,kind,path,temperature_K\nx,md,.,310.5\n",
        "\ufeffMy runs\r\n\r\nName;Kind;Path;Temperature_K\r\n;;;\r\nx;MD;.;310,5\r\n",
    ],
)
def test_index_file_accepts_spreadsheet_dialects(tmp_path, rotamer_files, index_text):
    (tmp_path / "index.csv").write_bytes(index_text.encode())
    (dataset,) = load_heavy_atom_datasets(discover_datasets([tmp_path]))
    assert (dataset.name, dataset.temperature_kelvin, len(dataset.frames)) == ("x", 310.5, 200)


def test_invalid_input_reports_cause_and_creates_no_output(tmp_path, rotamer_files, monkeypatch):
    trajectory, top = rotamer_files
    truncated_trajectory = tmp_path / "truncated.xtc"
    truncated_trajectory.write_bytes(trajectory.read_bytes()[:-100])
    (tmp_path / "empty").mkdir()
    arguments_by_message = {
        "--top": [trajectory],
        "--temperature": [trajectory, "--top", top],
        "atoms": [trajectory, "--top", write_pdb_text(tmp_path, format_pdb_chain("GGGG")), "--temperature", 300],
        "cannot be read": [truncated_trajectory, "--top", top, "--temperature", 300],
        "280 to 350 K": [trajectory, "--top", top, "--temperature", 400, "--recipe", "native"],
        "no recipe": [trajectory, "--top", top, "--recipe", "other"],
        "no trajectories": [tmp_path / "empty"],
    }
    for message, arguments in arguments_by_message.items():
        assert message in run_cli(monkeypatch, "train", "marsfm", "-o", tmp_path / "output", *arguments)
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize(
    ("kind", "options", "expected_parameter"),
    [("other", {}, "kind"), ("marsfm", {"lag_ns": 0}, "lag_ns"), ("moljepa", {"lambda_energy": 0.5}, "lambda_energy")],
)
def test_invalid_option_names_parameter(tmp_path, kind, options, expected_parameter):
    with pytest.raises(InvalidParameterError, match=expected_parameter) as error:
        kinemol.train(kind, demo_data.TRAJECTORY, tmp_path / "output", **options)
    assert error.value.parameter == expected_parameter


@pytest.mark.parametrize(
    ("model_fields", "step_count", "message"),
    [("widht = 3\n", 5, "widht"), ("", 0, "steps"), ("[", 5, "cannot be used")],
)
def test_invalid_recipe_reports_cause(tmp_path, model_fields, step_count, message):
    with pytest.raises(KinemolError, match=message):
        read_marsfm_recipe(write_recipe(tmp_path, model_fields, step_count))


@pytest.fixture(scope="module")
def equilibrium_model_directory(tmp_path_factory, two_state_dataset):
    directory = tmp_path_factory.mktemp("equilibrium")
    recipe = write_derived_recipe(directory, "equilibrium", "steps = 500\nlearning_rate = 1e-2")
    options = ["--top", two_state_dataset.top, "--temperature", 300, "--recipe", recipe, "--lag", "20ps"]
    with pytest.MonkeyPatch.context() as patch:
        assert run_cli(patch, "train", "marsfm", *two_state_dataset.files, "-o", directory / "model", *options) == 0
    return directory / "model"


def sample_open_fraction(model, two_state_dataset, start_state, frame_count):
    """Sample from the closed (0) or the open (1) `start_state`, and return the fraction of open frames."""
    start = mdtraj.load(two_state_dataset.top)
    start.xyz = two_state_dataset.shapes[start_state][None]
    ensemble = kinemol.sample(start, frame_count, model=model)
    terminal_indices = ensemble.topology.select("name CA")[[0, -1]]
    state_distances = np.linalg.norm(np.diff(two_state_dataset.shapes[:, terminal_indices], axis=1)[:, 0], axis=-1)
    return (mdtraj.compute_distances(ensemble, [terminal_indices]) > state_distances.mean()).mean()


@pytest.mark.slow
def test_equilibrium_recipe_saves_burn_in_and_vampnet(equilibrium_model_directory):
    assert kinemol.MarsFM.from_pretrained(equilibrium_model_directory).config.burn_in in (3, 4)
    assert kinemol.VAMPNet.from_pretrained(equilibrium_model_directory / "vampnet").config.lag_ns == 0.02


@pytest.mark.slow
@pytest.mark.parametrize("start_state", [0, 1], ids=["closed", "open"])
def test_equilibrium_model_samples_stationary_populations(equilibrium_model_directory, two_state_dataset, start_state):
    open_fraction = sample_open_fraction(equilibrium_model_directory, two_state_dataset, start_state, 403)
    assert open_fraction == pytest.approx(0.25, abs=0.15)


@pytest.mark.slow
def test_single_step_of_equilibrium_model_depends_on_start(equilibrium_model_directory, two_state_dataset):
    model = kinemol.MarsFM.from_pretrained(equilibrium_model_directory)
    model.config.burn_in = 1
    model.config.frames_per_chain = 1
    assert sample_open_fraction(model, two_state_dataset, 1, 200) > 0.42


@pytest.mark.slow
def test_anchored_model_rejects_fine_tuning_on_other_sequence(tmp_path, equilibrium_model_directory, two_state_dataset):
    trajectory = mdtraj.load(two_state_dataset.files[0], top=two_state_dataset.top)
    fragment = trajectory.atom_slice(trajectory.topology.select("resid > 0"))
    with pytest.raises(KinemolError, match="specific to one protein"):
        kinemol.train(
            "marsfm", fragment, tmp_path / "model", from_model=equilibrium_model_directory, temperature_kelvin=300
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe_name", "is_equilibrium"), [("paper", False), ("fast-folder", False), ("random", True), ("rg-ssf", True)]
)
def test_bundled_marsfm_recipe_trains_and_samples(
    tmp_path, two_state_dataset, golden_model, recipe_name, is_equilibrium
):
    golden_model.config.crop = 8  # shorter than the protein
    is_fine_tuning = recipe_name == "fast-folder"
    model = kinemol.train(
        "marsfm",
        two_state_dataset.top.parent,
        tmp_path / "model",
        recipe=write_derived_recipe(tmp_path, recipe_name, "steps = 3"),
        lag_ns=0.02,
        temperature_kelvin=300,
        from_model=golden_model if is_fine_tuning else None,
    )
    assert (model.config.burn_in > 0) == is_equilibrium
    assert (model.config.first_generation == 1) == is_equilibrium
    assert model.config.num_layers == (2 if is_fine_tuning else 1)
    assert len(kinemol.sample(two_state_dataset.top, 3, model=tmp_path / "model", raw=True)) == 3


@pytest.fixture
def cgschnet_command(quick_recipe_paths, tmp_path):
    options = ["--top", demo_data.STRUCTURE, "--recipe", quick_recipe_paths["cgschnet"], "-o", tmp_path / "model"]
    return ["train", "cgschnet", demo_data.TRAJECTORY, *options]


def test_cgschnet_requires_temperature(cgschnet_command, tmp_path, monkeypatch):
    assert "--temperature" in run_cli(monkeypatch, *cgschnet_command)
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_cgschnet_trains_without_forces_and_simulates(cgschnet_command, tmp_path, monkeypatch, capsys):
    assert run_cli(monkeypatch, *cgschnet_command, "--temperature", 390) == 0
    assert "denoising at 0.2 Å" in capsys.readouterr().err
    assert len(json.loads((tmp_path / "model/run.json").read_text())["kl_of_rounds"]) == 2
    model = kinemol.CGSchNet.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(model.priors.bonds[1:, 1], torch.full((9,), 3.87), atol=0.06, rtol=0)
    assert len(kinemol.simulate(demo_data.STRUCTURE, 200, replicas=2, model=model)) == 4
