"""Every workflow shows the reader's notes once, in Python and on the command line, under a non-ASCII path."""

import json
import logging
import shutil
import warnings

import pytest
from support.processes import run_cli, start_subprocess

import kinemol
from kinemol.io.native_paths import open_trajectory_file

RECIPE = 'extends = "pairs"\n[model]\nembed_dim = 16\nmha_heads = 2\nnum_layers = 1\n[optimiser]\nsteps = 4\n'
TRAJECTORY = ["軌道.xtc", "--top", "蛋白.pdb"]
COMMANDS = {
    "sample": ["蛋白.pdb", "-n", 3],
    "simulate": ["蛋白.pdb", "--steps", 200],
    "featurize": [*TRAJECTORY, "--complex", "alpha-ca"],
    "msm": [*TRAJECTORY, "--features", "rg-ssf", "--states", 3],
    "forecast": [*TRAJECTORY, "--horizon", "100ps", "--temperature", 390],
    "evaluate": ["軌道.xtc", "--reference", *TRAJECTORY],
    "train": ["marsfm", *TRAJECTORY, "--recipe", "é.toml", "--temperature", 390],
    "batch": [".", "-n", 3, "--workers", 1],
}
CALLS = {
    "sample": lambda: kinemol.sample("蛋白.pdb", 3),
    "sample_to_directory": lambda: kinemol.sample("蛋白.pdb", 3, output="結果"),
    "simulate": lambda: kinemol.simulate("蛋白.pdb", 200),
    "simulate_to_directory": lambda: kinemol.simulate("蛋白.pdb", 200, output="結果"),
    "featurize": lambda: kinemol.featurize("軌道.xtc", top="蛋白.pdb", complex="alpha-ca"),
    "msm": lambda: kinemol.msm("軌道.xtc", top="蛋白.pdb", features="rg-ssf", n_states=3),
    "forecast": lambda: kinemol.forecast("軌道.xtc", 0.1, top="蛋白.pdb", temperature_kelvin=390),
    "evaluate": lambda: kinemol.evaluate("軌道.xtc", "軌道.xtc", top="蛋白.pdb"),
    "train": lambda: kinemol.train(
        "marsfm", "軌道.xtc", "結果", top="蛋白.pdb", recipe="é.toml", temperature_kelvin=390
    ),
}
READER_NOTE = "Used the first of 2 models."


def mark_slow_jobs(names):
    slow_names = ("msm", "forecast", "train", "batch")
    return [pytest.param(name, marks=pytest.mark.slow) if name in slow_names else name for name in names]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, chignolin_trajectory, monkeypatch):
    directory = tmp_path / "josé" / "蛋白 質"
    directory.mkdir(parents=True)
    chignolin_trajectory[:2].save(tmp_path / "models.pdb")
    chignolin_trajectory[:300].save(tmp_path / "run.xtc")
    shutil.move(tmp_path / "models.pdb", directory / "蛋白.pdb")
    shutil.move(tmp_path / "run.xtc", directory / "軌道.xtc")
    (directory / "é.toml").write_text(RECIPE)
    monkeypatch.chdir(directory)
    return directory


@pytest.mark.parametrize("name", mark_slow_jobs(CALLS))
def test_python_call_warns_and_logs_each_note_once(name, caplog):
    with warnings.catch_warnings(record=True, action="always") as caught, caplog.at_level(logging.INFO, "kinemol"):
        CALLS[name]()
    (warning,) = [x for x in caught if READER_NOTE in str(x.message)]
    assert warning.filename == __file__
    assert sum(READER_NOTE in message for message in caplog.messages) == 1


@pytest.mark.parametrize("name", mark_slow_jobs(COMMANDS))
def test_command_prints_each_note_once(name, working_directory, monkeypatch, capfd):
    output = working_directory / ("結果.npz" if name == "featurize" else "結果")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert run_cli(monkeypatch, name, *COMMANDS[name], "-o", output) == 0
    printed = capfd.readouterr()
    notes = printed.err.splitlines()
    assert sum(READER_NOTE in note for note in notes) == 1
    assert len(set(notes)) == len(notes)
    assert len(printed.out.splitlines()) == 1
    assert not caught
    (report,) = working_directory.glob("結果.report.html" if name == "featurize" else "結果/report.html")
    assert "<footer>" in report.read_text()
    if name in ("sample", "simulate", "batch"):
        (frames,) = output.rglob("ensemble.xtc")
        with open_trajectory_file(frames) as file:
            assert len(file) == (16 if name == "simulate" else 3)


@pytest.mark.slow
def test_successful_process_prints_only_notes_and_result(working_directory):
    stdout, stderr = start_subprocess(
        "kinemol", "sample", *COMMANDS["sample"], "-o", working_directory / "結果"
    ).communicate()
    assert stderr.splitlines() == json.loads((working_directory / "結果/run.json").read_text())["notes"]
    assert stdout.startswith("Wrote 3 conformations")
    assert len(stdout.splitlines()) == 1
