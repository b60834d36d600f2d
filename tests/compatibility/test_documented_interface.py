"""The names, signatures, flags and Space endpoints that the user docs of 0.2.1 show.

New names and new optional parameters may be added. Nothing that is listed here may be renamed or removed.
"""

import inspect
import os
import re
import socket
import subprocess
import sys
import time
from operator import attrgetter
from pathlib import Path

import gudhi
import httpx
import mdtraj
import numpy as np
import pytest
from gradio_client import Client, handle_file
from matplotlib.figure import Figure
from sklearn.base import TransformerMixin

import kinemol
from kinemol import demo_data
from kinemol.homology import StructureElements, diagrams, masked_flood

COMMON_KEYWORDS = "output device overwrite temperature_kelvin"
# For each callable: the number of positional arguments, and the keywords.
SIGNATURES = {
    "sample": (1, f"n chains assembly apo raw model seed {COMMON_KEYWORDS}"),
    "simulate": (1, f"steps replicas stride extended chains model seed {COMMON_KEYWORDS}"),
    "featurize": (1, f"top complex model timestep_ns replicas seed {COMMON_KEYWORDS}"),
    "msm": (1, f"top features lag_ns timestep_ns n_states model burn_in starts replicas seed {COMMON_KEYWORDS}"),
    "forecast": (1, f"horizon_ns top model timestep_ns length_unit replicas seed {COMMON_KEYWORDS}"),
    "evaluate": (
        2,
        f"top ensemble_top native protocol fast_folder lag_ns timestep_ns split replicas {COMMON_KEYWORDS}",
    ),
    "train": (
        3,
        "top recipe temperature_kelvin timestep_ns features lag_ns from_model replicas split lambda_energy force_unit "
        "length_unit validation validation_split log_with checkpoint_seconds seed device overwrite",
    ),
    "batch": (2, "job n model scheduler workers threads device"),
    "demo": (0, "host port device"),
    "read_structure": (1, "chains assembly apo"),
    "load_pretrained": (1, "prst"),
    "prepare_coords": (1, ""),
    "esm_embeddings": (2, ""),
    "advance": (2, "frames v2"),
    "Features.load": (1, ""),
    "MolJEPAWorld.encode": (3, "atom_mask esm_emb sim_temp"),
    "MolJEPAWorld.generate_3d": (3, "z"),
    "homology.masked_flood": (3, ""),
    "homology.diagrams": (4, ""),
    "plots.flexibility": (1, ""),
    "plots.compactness": (1, ""),
    "plots.residue_maps": (1, ""),
    "plots.principal_motions": (1, ""),
    "plots.implied_timescales": (1, ""),
    "plots.chapman_kolmogorov": (1, ""),
    "plots.forecast_skill": (1, ""),
    "plots.free_energy_surface": (1, ""),
    "plots.distributions": (1, ""),
    "plots.persistence_diagrams": (1, ""),
    "plots.ramachandran": (1, ""),
    "plots.state_map": (3, ""),
    "plots.curves": (3, ""),
}
for class_name in ("MarsFM", "CGSchNet", "MolJEPAWorld", "VAMPNet"):
    SIGNATURES[f"{class_name}.from_pretrained"] = (1, "revision subfolder token")
    SIGNATURES[f"{class_name}.save_pretrained"] = (2, "")
    SIGNATURES[f"{class_name}.push_to_hub"] = (2, "revision subfolder token")

DEFAULTS = {
    "sample": {"n": 500, "seed": 0, "apo": False, "raw": False, "overwrite": False},
    "simulate": {"steps": 50_000, "replicas": 8, "stride": 100, "extended": False},
    "msm": {"features": "auto", "n_states": 10},
    "evaluate": {"protocol": "paper"},
    "batch": {"job": "sample"},
    "demo": {"host": "127.0.0.1"},
}

COMMON_FLAGS = "-o --temperature --device"
FLAGS = {
    "sample": f"{COMMON_FLAGS} -n --chains --assembly --apo --raw --model --seed --overwrite",
    "simulate": f"{COMMON_FLAGS} --steps --replicas --stride --extended --chains --model --seed --overwrite",
    "featurize": f"{COMMON_FLAGS} --top --complex --model --timestep --replicas --seed --overwrite",
    "msm": f"{COMMON_FLAGS} --top --lag --timestep --features --states --model --replicas --burn-in --starts --seed "
    "--overwrite",
    "forecast": f"{COMMON_FLAGS} --horizon --top --model --timestep --replicas --length-unit --seed --overwrite",
    "evaluate": f"{COMMON_FLAGS} --reference --top --ensemble-top --protocol --fast-folder --native --lag --timestep "
    "--split --replicas --overwrite",
    "train": f"{COMMON_FLAGS} --top --recipe --from --features --lag --timestep --lambda-energy --force-unit "
    "--length-unit --split --replicas --validation --validation-split --log-with --checkpoint-seconds --seed "
    "--overwrite",
    "batch": f"{COMMON_FLAGS} --job -n --scheduler --workers --threads --model --chains --assembly --apo --raw --steps "
    "--replicas --stride --extended --complex --horizon --top --timestep --seed",
    "demo": "--host --port --model --write --device",
}

SPACE_PARAMETERS = {
    "/sample": ["structure", "pdb_id", "n", "chains", "temperature", "model", "seed"],
    "/states": ["trajectories", "top", "features", "states", "lag", "timestep"],
    "/simulate": ["structure", "steps", "replicas", "extended", "model", "seed"],
    "/forecast": ["trajectories", "top", "horizon", "temperature", "timestep", "model"],
}

CLI = [sys.executable, "-m", "kinemol"]


def get_environment():
    return os.environ | {"PYTHONPATH": str(Path(kinemol.__file__).parents[1]), "OMP_NUM_THREADS": "1"}


def run_cli(*arguments, **options):
    return subprocess.run([*CLI, *arguments], env=get_environment(), capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def trajectory():
    return mdtraj.load(demo_data.TRAJECTORY, top=demo_data.STRUCTURE)[:20]


@pytest.fixture(scope="module")
def space_client(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    directory = tmp_path_factory.mktemp("space")
    with subprocess.Popen([*CLI, "demo", "--port", str(port)], env=get_environment(), cwd=directory) as server:
        try:
            while True:  # pytest-timeout bounds this loop
                assert server.poll() is None, f"kinemol demo exited with status {server.returncode}"
                try:
                    httpx.get(f"http://127.0.0.1:{port}", trust_env=False)
                    break
                except httpx.TransportError:
                    time.sleep(0.2)
            yield Client(f"http://127.0.0.1:{port}", download_files=directory, analytics_enabled=False)
        finally:
            server.terminate()


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature_accepts_documented_arguments(name):
    positional_count, keywords = SIGNATURES[name]
    signature = inspect.signature(attrgetter(name)(kinemol))
    signature.bind(*[None] * positional_count, **dict.fromkeys(keywords.split()))  # raises TypeError on a mismatch


@pytest.mark.parametrize("name", DEFAULTS)
def test_documented_defaults(name):
    parameters = inspect.signature(getattr(kinemol, name)).parameters
    assert {keyword: parameters[keyword].default for keyword in DEFAULTS[name]} == DEFAULTS[name]


@pytest.mark.parametrize("command", FLAGS)
def test_command_has_documented_flags(command):
    result = run_cli(command, "--help", check=True)
    listed_flags = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", result.stdout))
    assert set(FLAGS[command].split()) - listed_flags == set()


def test_invalid_input_raises_kinemol_error(tmp_path):
    (tmp_path / "empty.pdb").touch()
    assert issubclass(kinemol.KinemolError, ValueError)
    with pytest.raises(kinemol.KinemolError):
        kinemol.read_structure(tmp_path / "empty.pdb")


def test_command_reports_invalid_input_on_stderr(tmp_path):
    (tmp_path / "empty.pdb").touch()
    result = run_cli("sample", "empty.pdb", cwd=tmp_path)
    assert result.returncode != 0
    assert result.stdout == ""
    assert "empty.pdb" in result.stderr
    assert "Traceback" not in result.stderr


def test_structure_attributes():
    structure = kinemol.read_structure(demo_data.STRUCTURE)
    expected = mdtraj.load(demo_data.STRUCTURE)
    assert structure.sequence == "YYDPETGTWY"
    assert all(isinstance(note, str) for note in structure.notes)
    calpha_angstrom = 10 * expected.xyz[0, expected.topology.select("name CA")]
    np.testing.assert_allclose(structure.frames.origin, calpha_angstrom, atol=1e-3)


def test_demo_data():
    assert demo_data.TEMPERATURE_KELVIN == 390
    assert mdtraj.load(demo_data.TRAJECTORY, top=demo_data.STRUCTURE).n_residues == 10


@pytest.mark.parametrize(
    ("class_name", "checkpoint_name", "overrides"),
    [
        ("MarsFM", "marsfm-native", {"solver_steps": 48, "solver": "rk4", "bfloat16": False}),
        ("MarsFM", "marsfm-mflood-chignolin", {"burn_in": 2, "frames_per_chain": 3}),
        ("CGSchNet", "cgschnet-chignolin", {"step_fs": 10.0}),
        ("MolJEPAWorld", "moljepa-world-small", {"prst": "none"}),
    ],
)
def test_bundled_checkpoint_loads_with_config_overrides(class_name, checkpoint_name, overrides):
    config = getattr(kinemol, class_name).from_pretrained(checkpoint_name, **overrides).config
    assert {field: getattr(config, field) for field in overrides} == overrides


def test_homology_functions(trajectory):
    landmarks = trajectory.topology.select("name CA")
    groups = np.array([atom.residue.index for atom in trajectory.topology.atoms])
    tree = masked_flood(10 * trajectory.xyz[0], landmarks, groups)
    assert isinstance(tree, gudhi.SimplexTree)
    assert tree.num_vertices() == 10
    frame_diagrams = [diagrams(xyz, landmarks, groups, "mflood") for xyz in 10 * trajectory.xyz]
    assert issubclass(StructureElements, TransformerMixin)
    assert StructureElements().fit_transform(frame_diagrams).shape == (20, 384)


@pytest.mark.parametrize("name", ["flexibility", "compactness", "residue_maps", "principal_motions"])
def test_plot_of_trajectory_returns_figure(name, trajectory):
    assert isinstance(getattr(kinemol.plots, name)(trajectory), Figure)


@pytest.mark.slow
@pytest.mark.parametrize("endpoint", SPACE_PARAMETERS)
def test_space_endpoint_parameters(space_client, endpoint):
    parameters = space_client.view_api(return_format="dict")["named_endpoints"][endpoint]["parameters"]
    expected_names = SPACE_PARAMETERS[endpoint]
    assert [parameter["parameter_name"] for parameter in parameters][: len(expected_names)] == expected_names


@pytest.mark.slow
def test_space_sample_returns_report_and_files(space_client):
    report, files = space_client.predict(handle_file(demo_data.STRUCTURE), n=10, api_name="/sample")
    assert isinstance(report, str)
    assert len(files) > 0
    assert all(Path(path).stat().st_size > 0 for path in files)
