"""A local directory overrides a bundled model that the user names, but never a job's default model."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from support.processes import run_cli

import kinemol
from kinemol import demo_data
from kinemol.app.jobs import JobService
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY, resolve_local_checkpoint
from kinemol.workflows.batch.fingerprint import identify_model
from kinemol.workflows.batch.job_specs import JOB_SPECS


@pytest.fixture
def shadowing_directories(tmp_path, monkeypatch):
    """The working directory has an unloadable model under each bundled name."""
    monkeypatch.chdir(tmp_path)
    for path in BUNDLED_CHECKPOINTS_DIRECTORY.iterdir():
        Path(path.name).mkdir()
        Path(path.name, "config.json").write_text('{"model_type": "shadowing"}')


def test_local_model_overrides_the_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinemol.MarsFM.from_pretrained("marsfm-native", solver_steps=7).save_pretrained("marsfm-native")
    model = kinemol.MarsFM.from_pretrained("marsfm-native")
    assert (model.config.solver_steps, model.name_or_path) == (7, "./marsfm-native")
    assert identify_model("marsfm-native")[0] == str(tmp_path / "marsfm-native")


def test_output_directory_named_after_the_model_does_not_override_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("marsfm-native").mkdir()
    Path("marsfm-native/run.json").write_text("{}")
    assert kinemol.MarsFM.from_pretrained("marsfm-native").name_or_path == "marsfm-native"


@pytest.mark.parametrize("job", ["sample", "simulate", "forecast"])
def test_batch_workers_resolve_the_bundled_default(shadowing_directories, job):
    model_name = pickle.loads(pickle.dumps(identify_model(JOB_SPECS[job].default_model)[0]))
    assert resolve_local_checkpoint(model_name) == BUNDLED_CHECKPOINTS_DIRECTORY / model_name


def test_load_pretrained_and_the_space_use_bundled_defaults(shadowing_directories):
    assert kinemol.load_pretrained().name_or_path == "moljepa-world-small"
    assert JobService().list_model_names(kinemol.MarsFM)[0] == "marsfm-native"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "model_name"),
    [
        (("sample", demo_data.STRUCTURE, "-n", 3), "marsfm-native"),
        (("simulate", demo_data.STRUCTURE, "--steps", 1000), "cgschnet-chignolin"),
        (("forecast", demo_data.TRAJECTORY, "--top", demo_data.STRUCTURE, "--horizon", "200ps"), "moljepa-world-small"),
    ],
)
def test_commands_use_the_local_model_only_when_it_is_named(shadowing_directories, monkeypatch, arguments, model_name):
    assert "shadowing" in run_cli(monkeypatch, *arguments, "-o", "named", "--model", model_name)
    assert run_cli(monkeypatch, *arguments, "-o", "default") == 0
    assert json.loads(Path("default/run.json").read_text())["model"]["name"] == model_name


@pytest.mark.slow
def test_batch_ignores_shadowing_directory(shadowing_directories):
    Path("inputs").mkdir()
    shutil.copy(demo_data.STRUCTURE, "inputs")
    assert [row["status"] for row in kinemol.batch("inputs", "results", n=3, workers=1)] == ["done"]
