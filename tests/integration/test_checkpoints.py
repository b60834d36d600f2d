"""Saving and loading checkpoints, in the transformers and Lightning formats."""

import argparse
import json
import shutil

import numpy as np
import pytest
import torch
from conftest import TEST_DATA_DIRECTORY
from safetensors.torch import load_file, save_file

import kinemol
from kinemol import KinemolError, MarsFM
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY


def assert_weights_equal(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def write_lightning_checkpoint(path, weights, **hyperparameters):
    ema = {"params": {name.removeprefix("model."): torch.zeros(1) for name in weights}, "decay": 0.999}
    torch.save(
        {"state_dict": weights, "hyper_parameters": {"args": argparse.Namespace(**hyperparameters)}, "ema": ema}, path
    )
    return path


def test_saving_round_trips_exactly(tmp_path, chignolin_path):
    model = MarsFM.from_pretrained("marsfm-native")
    model.save_pretrained(tmp_path)
    loaded_model = MarsFM.from_pretrained(tmp_path)
    assert_weights_equal(model.state_dict(), loaded_model.state_dict())
    expected_xyz = kinemol.sample(chignolin_path, 3, model=model).xyz
    assert np.array_equal(kinemol.sample(chignolin_path, 3, model=loaded_model).xyz, expected_xyz)


@pytest.mark.parametrize(
    ("modify_weights", "message"),
    [
        (lambda weights: weights.pop("model.layers.1.fc2.bias"), "1 missing.*layers.1.fc2.bias"),
        (lambda weights: weights.pop("model.layers.0.mha_l.attn.rot_emb.inv_freq"), "1 missing.*inv_freq"),
        (lambda weights: weights.update({"model.extra": torch.ones(1)}), "1 unexpected.*extra"),
        (lambda weights: weights.update({"model.latent_to_emb.bias": torch.ones(3)}), "1 of another shape"),
    ],
)
@pytest.mark.parametrize("checkpoint_format", ["directory", "lightning"])
def test_mismatched_tensors_are_rejected(
    tmp_path, golden_arrays, golden_model, modify_weights, message, checkpoint_format
):
    golden_model.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    modify_weights(weights)
    save_file(weights, tmp_path / "changed")
    (tmp_path / "changed").replace(tmp_path / "model.safetensors")
    path = tmp_path
    if checkpoint_format == "lightning":
        path = write_lightning_checkpoint(tmp_path / "a.ckpt", weights, **json.loads(str(golden_arrays["config"])))
    with pytest.raises(KinemolError, match=message):
        MarsFM.from_pretrained(path)


@pytest.mark.slow
def test_full_size_lightning_checkpoint_loads_and_samples(tmp_path, chignolin_path):
    generator = torch.Generator().manual_seed(0)
    shapes = json.loads((TEST_DATA_DIRECTORY / "tensors.json").read_text())
    weights = {name: 0.02 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    write_lightning_checkpoint(tmp_path / "mars_fm.ckpt", weights, embed_dim=384, num_layers=5, mha_heads=16, lr=1e-4)
    model = MarsFM.from_pretrained(tmp_path, solver_steps=1)
    assert len(weights) == 304
    assert_weights_equal(model.state_dict(), weights)
    assert model.num_parameters() == 34_152_521
    xyz = kinemol.sample(chignolin_path, 5, model=model, raw=True).xyz
    assert xyz.shape == (5, 92, 3)
    assert np.isfinite(xyz).all()


@pytest.mark.parametrize("checkpoint_format", ["directory", "lightning"])
def test_hub_id_is_resolved_through_hub_cache(tmp_path, golden_arrays, golden_model, checkpoint_format):
    repository = tmp_path / "models--someone--model"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    if checkpoint_format == "directory":
        golden_model.save_pretrained(snapshot)
    else:
        (snapshot / "config.json").write_text("{}")
        write_lightning_checkpoint(
            snapshot / "mars_fm.ckpt", golden_model.state_dict(), **json.loads(str(golden_arrays["config"]))
        )
    model = MarsFM.from_pretrained("someone/model", cache_dir=tmp_path, local_files_only=True)
    assert_weights_equal(model.state_dict(), golden_model.state_dict())


def test_pickled_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return shutil.copy, (str(tmp_path / "a.ckpt"), str(tmp_path / "ran"))

    with pytest.raises(KinemolError, match="could run code"):
        MarsFM.from_pretrained(write_lightning_checkpoint(tmp_path / "a.ckpt", {}, payload=Payload()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "a.ckpt"])
def test_truncated_file_is_rejected(tmp_path, golden_model, name):
    golden_model.save_pretrained(tmp_path)
    write_lightning_checkpoint(tmp_path / "a.ckpt", golden_model.state_dict())
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(KinemolError, match=r"truncated|damaged"):
        MarsFM.from_pretrained(tmp_path / name if name == "a.ckpt" else tmp_path)


def test_unknown_name_error_lists_bundled_models():
    with pytest.raises(KinemolError, match="marsfm-native"):
        MarsFM.from_pretrained("marsfm-nativ")


def test_bundled_checkpoints_are_small():
    assert sum(path.stat().st_size for path in BUNDLED_CHECKPOINTS_DIRECTORY.rglob("*")) < 20e6


def test_bundled_checkpoints_have_cards():
    assert {path.parent for path in BUNDLED_CHECKPOINTS_DIRECTORY.glob("*/README.md")} == {
        path.parent for path in BUNDLED_CHECKPOINTS_DIRECTORY.glob("*/config.json")
    }
