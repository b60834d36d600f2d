"""Training in several processes, in mixed precision, and across an interruption."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.processes import build_subprocess_environment, find_free_port, run_cli, start_subprocess, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kinemol
from kinemol import KinemolError, demo_data

DATA_KEYWORDS = {"top": demo_data.STRUCTURE, "temperature_kelvin": 390}
DATA_ARGUMENTS = [demo_data.TRAJECTORY, "--top", demo_data.STRUCTURE, "--temperature", 390]

# Trains with the recipe argv[1] into the directory argv[2], and copies the first step's checkpoint to argv[2].pt.
TRAINING_SCRIPT = """
import shutil
import sys

import kinemol
from kinemol import demo_data
from kinemol.training.checkpointing import CheckpointStore

recipe, output = sys.argv[1:]
save_state = CheckpointStore.save_state

def save_and_copy_state(store, stage_identifier, state):
    save_state(store, stage_identifier, state)
    if not store.is_read_only and len(state["losses"]) == 1:
        shutil.copy(store.get_path(stage_identifier), output + ".pt")

CheckpointStore.save_state = save_and_copy_state
kinemol.train(
    "moljepa", demo_data.TRAJECTORY, output, top=demo_data.STRUCTURE, recipe=recipe, temperature_kelvin=390,
    checkpoint_seconds=0, device="cpu",
)
"""


def load_flat_weights(directory):
    return torch.cat([tensor.ravel() for tensor in load_file(directory / "model.safetensors").values()])


def load_first_moments(checkpoint_path):
    parameter_states = torch.load(checkpoint_path)["optimiser"]["state"].values()
    return torch.cat([state["exp_avg"].ravel() for state in parameter_states])


def read_run_record(directory):
    return json.loads((directory / "run.json").read_text())


def wait_for_success(process):
    """Assert that `process` exits with status 0, and return its stderr."""
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stderr


@pytest.mark.slow
def test_two_processes_compute_same_gradients_as_one(quick_recipe_paths, tmp_path):
    """After one step, Adam's first moment in the checkpoint is proportional to the gradient."""
    (tmp_path / "script.py").write_text(TRAINING_SCRIPT)
    recipe = quick_recipe_paths["moljepa"]
    recipe.write_text(recipe.read_text() + "batches_per_step = 4\n")
    launcher = ["torch.distributed.run", "--master-addr", "127.0.0.1", "--master-port", find_free_port()]
    environment = build_subprocess_environment(GLOO_SOCKET_IFNAME="lo")
    for process_count, output_name in [(1, "serial"), (2, "parallel")]:
        arguments = ["--nproc-per-node", process_count, "script.py", recipe, output_name]
        wait_for_success(start_subprocess(*launcher, *arguments, cwd=tmp_path, env=environment))
    expected_moments = load_first_moments(tmp_path / "serial.pt")
    assert (load_first_moments(tmp_path / "parallel.pt") - expected_moments).norm() < 1e-5 * expected_moments.norm()
    assert read_run_record(tmp_path / "parallel")["settings"]["processes"] == 2
    assert (load_flat_weights(tmp_path / "serial") - load_flat_weights(tmp_path / "parallel")).abs().mean() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "stage_label"),
    [
        ("marsfm", "Training the flow"),
        ("vampnet", "Training the VAMPNet"),
        ("moljepa", "Training the world model"),
        ("cgschnet", "Matching free energies"),
    ],
)
def test_resumed_run_has_same_weights_as_uninterrupted_run(kind, stage_label, quick_recipe_paths, tmp_path):
    def interrupt_after_six_steps(label, completed_count, total_count):
        if label == stage_label and completed_count == 6:
            raise KeyboardInterrupt

    options = DATA_KEYWORDS | {"recipe": quick_recipe_paths[kind], "checkpoint_seconds": 0}
    resumed_output = tmp_path / "resumed"
    reference_output = tmp_path / "reference"
    with pytest.raises(KeyboardInterrupt):
        kinemol.train(kind, demo_data.TRAJECTORY, resumed_output, progress=interrupt_after_six_steps, **options)
    with pytest.raises(KinemolError, match="other data or settings"):
        kinemol.train(kind, demo_data.TRAJECTORY, resumed_output, seed=1, **options)
    for output in (resumed_output, reference_output):
        kinemol.train(kind, demo_data.TRAJECTORY, output, **options)
    assert torch.equal(load_flat_weights(resumed_output), load_flat_weights(reference_output))
    assert not (resumed_output / "unfinished").exists()
    assert read_run_record(resumed_output)["resumed"][-1] == f"Resumed the stage '{stage_label}' after step 6."


@pytest.mark.slow
def test_killed_run_resumes_only_from_intact_checkpoint(quick_recipe_paths, tmp_path, monkeypatch):
    recipe = quick_recipe_paths["marsfm"]
    recipe.write_text(recipe.read_text().replace("steps = 12", "steps = 80"))
    command = ["train", "marsfm", *DATA_ARGUMENTS, "--recipe", recipe, "--checkpoint-seconds", 0, "-o"]
    resumed_output = tmp_path / "resumed"
    reference_output = tmp_path / "reference"
    checkpoint_path = resumed_output / "unfinished/training-the-flow.pt"
    killed_process = start_subprocess("kinemol", *command, resumed_output)
    wait_until(checkpoint_path.exists)
    killed_process.kill()
    killed_process.communicate()

    checkpoint_content = checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(checkpoint_content[: len(checkpoint_content) // 2])
    assert "training-the-flow.pt is truncated" in run_cli(monkeypatch, *command, resumed_output)

    checkpoint_path.write_bytes(checkpoint_content)
    resumed_process = start_subprocess("kinemol", *command, resumed_output)
    reference_process = start_subprocess("kinemol", *command, reference_output)
    assert "Resumed" in wait_for_success(resumed_process)
    assert "Resumed" not in wait_for_success(reference_process)
    assert torch.equal(load_flat_weights(resumed_output), load_flat_weights(reference_output))


@pytest.mark.slow
def test_mixed_precision_run_logs_loss_close_to_full_precision(quick_recipe_paths, tmp_path):
    recipe = quick_recipe_paths["moljepa"]
    mixed_output = tmp_path / "bfloat16"
    full_output = tmp_path / "float32"
    launcher = ["accelerate.commands.launch", "--cpu", "--mixed_precision", "bf16", "-m", "kinemol"]
    options = ["--recipe", recipe, "--log-with", "tensorboard", "-o", mixed_output]
    process = start_subprocess(*launcher, "train", "moljepa", *DATA_ARGUMENTS, *options)
    kinemol.train("moljepa", demo_data.TRAJECTORY, full_output, recipe=recipe, **DATA_KEYWORDS)
    wait_for_success(process)
    events = EventAccumulator(str(mixed_output / "logs/kinemol")).Reload().Scalars("Training the world model/loss")
    mixed_loss = read_run_record(mixed_output)["final_training_loss"]
    full_loss = read_run_record(full_output)["final_training_loss"]
    assert np.mean([event.value for event in events]) == pytest.approx(mixed_loss, abs=1e-3)
    assert not (full_output / "logs").exists()
    assert 1e-6 < abs(mixed_loss / full_loss - 1) < 0.05
