"""Each model and command on a GPU, against the CPU."""

import numpy as np
import pytest
from support.processes import run_cli

import kinemol
from kinemol import demo_data
from kinemol.workflows.output.run_record import read_run_record

pytestmark = pytest.mark.cuda
STRUCTURE = demo_data.STRUCTURE
TRAJECTORY = demo_data.TRAJECTORY


def run_on_both_devices(job):
    return job("cpu"), job("cuda")


@pytest.mark.parametrize("checkpoint_name", ["marsfm-native", "marsfm-mflood-chignolin"])
def test_sample_matches_cpu(checkpoint_name):
    model = kinemol.MarsFM.from_pretrained(checkpoint_name, bfloat16=False)
    cpu, cuda = run_on_both_devices(lambda device: kinemol.sample(STRUCTURE, 20, model=model, device=device).xyz)
    assert np.median(np.linalg.norm(cpu - cuda, axis=-1)) < 0.01


def test_sample_is_deterministic():
    first, second = (kinemol.sample(STRUCTURE, 200, device="cuda").xyz for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_simulate_matches_cpu():
    cpu, cuda = run_on_both_devices(lambda device: kinemol.simulate(STRUCTURE, 40, stride=10, device=device).xyz)
    np.testing.assert_allclose(cuda, cpu, atol=1e-3)


def test_forecast_matches_cpu():
    cpu, cuda = run_on_both_devices(
        lambda device: kinemol.forecast(TRAJECTORY, 0.2, top=STRUCTURE, temperature_kelvin=390, device=device)
    )
    assert cuda.metrics["mse_over_persistence"] == pytest.approx(cpu.metrics["mse_over_persistence"], abs=0.01)


def test_adapted_forecast_beats_persistence():
    result = kinemol.forecast(TRAJECTORY, 0.2, top=STRUCTURE, device="cuda")
    assert result.model.device.type == "cuda"
    assert result.metrics["mse_over_persistence"]["model"] < 1


def test_msm_matches_cpu():
    model = kinemol.VAMPNet.from_pretrained("marsfm-mflood-chignolin", subfolder="vampnet")
    cpu, cuda = run_on_both_devices(
        lambda device: kinemol.msm(TRAJECTORY, top=STRUCTURE, model=model, lag_ns=0.1, device=device)
    )
    assert cuda.timescales_ns[0] == pytest.approx(cpu.timescales_ns[0], rel=0.1)


@pytest.mark.parametrize("kind", ["marsfm", "cgschnet", "moljepa", "vampnet"])
def test_training_loss_matches_cpu(kind, quick_recipe_paths, tmp_path, monkeypatch):
    def compute_final_loss(device):
        options = ["--top", STRUCTURE, "--temperature", 390, "--recipe", quick_recipe_paths[kind], "--device", device]
        assert run_cli(monkeypatch, "train", kind, TRAJECTORY, *options, "-o", tmp_path / device) == 0
        return read_run_record(tmp_path / device)["final_training_loss"]

    cpu, cuda = run_on_both_devices(compute_final_loss)
    assert cuda == pytest.approx(cpu, rel=0.1)


def test_batch_runs_on_gpu(tmp_path, chignolin_path):
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs" / chignolin_path.name).write_bytes(chignolin_path.read_bytes())
    (row,) = kinemol.batch(tmp_path / "inputs", tmp_path / "output", n=5, workers=1, device="cuda")
    assert row["status"] == "done", row["reason"]
