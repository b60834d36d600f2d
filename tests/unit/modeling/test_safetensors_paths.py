"""Saving and loading weights at paths that are not valid UTF-8."""

import os
import shutil

import pytest
import torch
from transformers import AutoModel

from kinemol import CGSchNet
from kinemol.inference.forecasting.esm import compute_chain_embedding


@pytest.fixture(scope="module")
def model():
    return CGSchNet.from_pretrained("cgschnet-chignolin")


@pytest.fixture
def latin1_directory(tmp_path):
    directory = tmp_path / os.fsdecode(b"mod\xe8les")
    directory.mkdir()
    return directory


@pytest.mark.parametrize("save_options", [{}, {"max_shard_size": "50KB"}])
@pytest.mark.parametrize("model_class", [CGSchNet, AutoModel])
def test_model_round_trips(model, latin1_directory, model_class, save_options):
    directory = latin1_directory / "new/model"
    model.save_pretrained(directory, **save_options)
    loaded = model_class.from_pretrained(directory)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert loaded.name_or_path == str(directory)
    assert loaded.card == model.card


def test_model_round_trips_relative_to_working_directory(model, latin1_directory, monkeypatch):
    monkeypatch.chdir(latin1_directory)
    model.save_pretrained("model")
    torch.testing.assert_close(CGSchNet.from_pretrained("model").state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("save_options", [{}, {"max_shard_size": "50KB", "variant": "ema"}])
def test_model_loads_from_hub_cache(model, latin1_directory, save_options):
    repository = latin1_directory / "models--lab--model"
    commit_hash = "a" * 40
    model.save_pretrained(repository / "snapshots" / commit_hash, **save_options)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit_hash)
    loaded = CGSchNet.from_pretrained(
        "lab/model", cache_dir=latin1_directory, local_files_only=True, variant=save_options.get("variant")
    )
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_esm_loads(tiny_esm_directory, latin1_directory):
    directory = shutil.copytree(tiny_esm_directory, latin1_directory / "esm")
    expected = compute_chain_embedding("WLALL", tiny_esm_directory)
    assert torch.equal(compute_chain_embedding("WLALL", str(directory)), expected)
