"""Fixtures and markers for the whole test suite."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import mdtraj
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import kinemol
from kinemol import demo_data

TEST_DATA_DIRECTORY = Path(__file__).parent / "data"
SHARED_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported, which transformers' models cause


def pytest_report_header():
    return f"kinemol {kinemol.__version__}: {Path(kinemol.__file__).parent}"


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(autouse=True, scope="session")
def isolated_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def two_state_dataset(tmp_path_factory, chignolin_path):
    """Three replicas, 10 ps a frame, where chignolin opens with probability 0.04 a frame and closes with 0.12.

    So a quarter of the frames are open, and the one slow timescale is -10 ps / ln(0.84).
    """
    replica_count = 3
    frame_count = 1200
    directory = tmp_path_factory.mktemp("two_states")
    rng = np.random.default_rng(0)
    closed = mdtraj.load(chignolin_path)
    closed = closed.atom_slice(closed.topology.select("name != OXT"))
    closed.save(directory / "topology.pdb")

    # The open conformation is the closed one, rotated about the Cα-C bond of the fifth residue.
    conformations = np.concatenate([closed.xyz] * 2)
    hinge_residue = closed.topology.residue(4)
    carbon_xyz = closed.xyz[0, hinge_residue.atom("C").index]
    bond_vector = carbon_xyz - closed.xyz[0, hinge_residue.atom("CA").index]
    rotation = Rotation.from_rotvec(2.6 * bond_vector / np.linalg.norm(bond_vector))
    rotated_indices = closed.topology.select("resid > 4 or (resid 4 and name O)")
    conformations[1, rotated_indices] = rotation.apply(conformations[1, rotated_indices] - carbon_xyz) + carbon_xyz

    state_paths = np.zeros((replica_count, frame_count), dtype=int)
    for frame_index in range(1, frame_count):
        previous_states = state_paths[:, frame_index - 1]
        is_transition = rng.random(replica_count) < np.where(previous_states, 0.12, 0.04)
        state_paths[:, frame_index] = previous_states ^ is_transition
    for replica_index, states in enumerate(state_paths):
        xyz = conformations[states] + rng.normal(scale=0.005, size=conformations[states].shape)
        trajectory = mdtraj.Trajectory(xyz, closed.topology, time=10.0 * np.arange(frame_count))
        trajectory.save(directory / f"run_{replica_index}.xtc")
    return SimpleNamespace(
        folder=directory,
        files=sorted(directory.glob("*.xtc")),
        top=directory / "topology.pdb",
        paths=state_paths,
        shapes=conformations,
    )


@pytest.fixture(scope="session")
def shared_data_directory():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def golden_arrays():
    return dict(np.load(TEST_DATA_DIRECTORY / "golden.npz"))


@pytest.fixture
def golden_model(golden_arrays):
    model = kinemol.MarsFM(kinemol.MarsFMConfig(**json.loads(str(golden_arrays["config"])), bfloat16=False))
    model.load_state_dict(
        {name: torch.tensor(value) for name, value in golden_arrays.items() if name.startswith("model.")}
    )
    return model.eval()


@pytest.fixture(scope="session")
def chignolin_path():
    return TEST_DATA_DIRECTORY.parents[1] / "examples" / "chignolin.pdb"


@pytest.fixture(scope="session")
def chignolin_trajectory():
    """1,500 frames of chignolin at 390 K, 20 ps apart."""
    return mdtraj.load(demo_data.TRAJECTORY, top=demo_data.STRUCTURE)


@pytest.fixture(scope="session")
def tiny_esm_directory(tmp_path_factory):
    """A one-layer ESM-2 with random weights in the Hub's format, with the hidden size of the real one."""
    from transformers import EsmConfig, EsmForMaskedLM

    torch.manual_seed(0)
    config = EsmConfig(
        vocab_size=33,
        hidden_size=480,
        num_hidden_layers=1,
        num_attention_heads=20,
        intermediate_size=1920,
        position_embedding_type="rotary",
        token_dropout=True,
        emb_layer_norm_before=False,
        pad_token_id=1,
        mask_token_id=32,
        layer_norm_eps=1e-5,
    )
    directory = tmp_path_factory.mktemp("esm")
    EsmForMaskedLM(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture
def quick_recipe_paths(tmp_path, tiny_esm_directory):
    """For each kind of model, the path of a recipe that takes a second or two."""
    recipe_texts = {
        "marsfm": 'extends = "pairs"\n[model]\nembed_dim = 16\nmha_heads = 2\nnum_layers = 1\n',
        "vampnet": 'extends = "laptop"\n[model]\ncomplex = "alpha-ca"\nn_elements = 8\n',
        "cgschnet": 'extends = "laptop"\n[model]\nwidth = 16\n[data]\nbeads_per_step = 200\nrounds = 2\n'
        "steps_per_round = 4\nbead_steps = 100000\nbins = 5\n",
        "moljepa": f'extends = "laptop"\n[model]\nesm_model = "{tiny_esm_directory}"\nhead_width = 32\n[data]\n'
        "pairs_per_step = 8\nhead_steps = 5\nreal_pairs = 500\ngenerated_pairs = 200\n",
    }
    for kind, text in recipe_texts.items():
        (tmp_path / f"{kind}.toml").write_text(f"{text}[optimiser]\nsteps = 12\n")
    return {kind: tmp_path / f"{kind}.toml" for kind in recipe_texts}
