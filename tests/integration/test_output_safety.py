"""No job deletes or replaces an input or a file that kinemol did not write, and a failed report keeps the results."""

import json
import os
import shutil
from pathlib import Path

import mdtraj
import numpy as np
import pytest
from support.processes import run_cli

import kinemol
from kinemol import OutputConflictError, demo_data
from kinemol.report import pages, templating

pytestmark = pytest.mark.filterwarnings("ignore::kinemol.KinemolWarning")

RESULT_FILES = {
    "sample": "ensemble.xtc",
    "simulate": "frames.csv",
    "msm": "states.csv",
    "forecast": "observables.csv",
    "evaluate": "metrics.json",
    "train": "model.safetensors",
    "featurize": "features.npz",
}
STAGE_LABELS = {"simulate": "Simulating", "train": "Training the flow"}
JOB_NAMES = [
    pytest.param(name, marks=pytest.mark.slow) if name in ("msm", "forecast", "train") else name
    for name in RESULT_FILES
]


def read_tree(directory):
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


def get_report_path(job_name, directory):
    return directory / ("features.report.html" if job_name == "featurize" else "report.html")


def remove_checksums(directory):
    """Give run.json the format of 0.2.1."""
    record = json.loads((directory / "run.json").read_text())
    del record["sha256"]
    (directory / "run.json").write_text(json.dumps(record, indent=2))


def create_interrupting_callback(stage, interrupt_at_count):
    def interrupt(label, completed_count, total):
        if label == stage and completed_count >= interrupt_at_count:
            raise KeyboardInterrupt

    return interrupt


@pytest.fixture(scope="module")
def trajectory(tmp_path_factory, chignolin_trajectory):
    path = tmp_path_factory.mktemp("trajectory") / "run.xtc"
    chignolin_trajectory[:300].save(path)
    return path


@pytest.fixture
def run_job(trajectory, tmp_path_factory):
    recipe = tmp_path_factory.mktemp("recipe") / "quick.toml"
    recipe.write_text(
        'extends = "pairs"\n[model]\nembed_dim = 16\nmha_heads = 2\nnum_layers = 1\n[optimiser]\nsteps = 4\n'
    )

    def run_workflow(name, output, **options):
        top = demo_data.STRUCTURE
        arguments, defaults = {
            "sample": ([top, 3], {}),
            "simulate": ([top, 300], {"replicas": 2}),
            "msm": ([trajectory], {"top": top, "features": "rg-ssf", "n_states": 3, "starts": 1}),
            "forecast": ([trajectory, 0.1], {"top": top, "temperature_kelvin": 390}),
            "evaluate": ([trajectory, trajectory], {"top": top}),
            "train": (
                ["marsfm", trajectory],
                {"top": top, "recipe": recipe, "temperature_kelvin": 390, "checkpoint_seconds": 0},
            ),
            "featurize": ([trajectory], {"top": top, "complex": "alpha-ca"}),
        }[name]
        output = output / "features.npz" if name == "featurize" else output
        return getattr(kinemol, name)(*arguments, output=output, **defaults | options)

    return run_workflow


@pytest.fixture(scope="module")
def sampled_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sampled")
    kinemol.sample(demo_data.STRUCTURE, 12, output=directory)
    return directory


@pytest.fixture
def ensemble(sampled_directory, tmp_path):
    return shutil.copytree(sampled_directory, tmp_path / "ensemble")


@pytest.mark.parametrize("job_name", JOB_NAMES)
def test_overwrite_refuses_user_files_with_output_names(job_name, run_job, tmp_path):
    paths = [tmp_path / RESULT_FILES[job_name], get_report_path(job_name, tmp_path)]
    if job_name != "featurize":
        paths.append(tmp_path / "run.json")
    for path in paths:
        path.write_text('{"command": "gmx mdrun"}')
        with pytest.raises(OutputConflictError, match=f"{path.name} .* did not write it"):
            run_job(job_name, tmp_path, overwrite=True)
        assert read_tree(tmp_path) == {path: b'{"command": "gmx mdrun"}'}
        path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("job_name", RESULT_FILES)
def test_failed_report_keeps_results_and_overwrite_replaces_them(job_name, run_job, tmp_path, monkeypatch):
    def raise_memory_error(template, **values):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.warns(UserWarning) as caught_warnings:
        patch.setattr(pages, "render_template", raise_memory_error)
        run_job(job_name, tmp_path)
    assert sum("report.html (MemoryError)" in str(warning.message) for warning in caught_warnings) == 1
    assert "MemoryError" in get_report_path(job_name, tmp_path).read_text()
    if job_name != "featurize":
        assert "MemoryError" in json.loads((tmp_path / "run.json").read_text())["notes"][0]
    first_tree = read_tree(tmp_path)

    with pytest.raises(OutputConflictError, match="`overwrite`"):
        run_job(job_name, tmp_path)
    run_job(job_name, tmp_path, overwrite=True)
    second_tree = read_tree(tmp_path)
    assert "<svg" in get_report_path(job_name, tmp_path).read_text()
    assert second_tree.keys() - first_tree.keys() == ({tmp_path / "README.md"} if job_name == "train" else set())
    assert first_tree[tmp_path / RESULT_FILES[job_name]] == second_tree[tmp_path / RESULT_FILES[job_name]]

    with get_report_path(job_name, tmp_path).open("a") as file:
        file.write("<p>My comment</p>")
    with pytest.raises(OutputConflictError, match=r"report\.html .* modified"):
        run_job(job_name, tmp_path, overwrite=True)


def test_failed_report_of_many_proteins_keeps_tables(ensemble, trajectory, tmp_path, monkeypatch):
    reference = tmp_path / "references" / "ensemble"
    reference.mkdir(parents=True)
    shutil.copy(trajectory, reference)
    shutil.copy(demo_data.STRUCTURE, reference / "topology.pdb")
    monkeypatch.setattr(templating, "render_template", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        metrics = kinemol.evaluate(ensemble, reference.parent, output=tmp_path / "scores")
    assert json.loads((tmp_path / "scores/metrics.json").read_text()) == metrics
    assert (tmp_path / "scores/summary.csv").read_text().splitlines()[1].startswith("ensemble,")


@pytest.mark.parametrize("name", ["rmsf.csv", "run.json", "representatives/representative_10.pdb"])
def test_overwrite_refuses_edit_of_equal_size(name, ensemble):
    (ensemble / name).write_text((ensemble / name).read_text().replace("12", "13", 1))
    initial_tree = read_tree(ensemble)
    with pytest.raises(OutputConflictError, match=f"{name} .* modified"):
        kinemol.sample(demo_data.STRUCTURE, 2, output=ensemble, overwrite=True)
    assert read_tree(ensemble) == initial_tree


@pytest.mark.parametrize("name", ["topology.cif", "representatives/representative_11.pdb"])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_overwrite_refuses_user_file_added_to_a_run(name, has_checksums, ensemble):
    if not has_checksums:
        remove_checksums(ensemble)
    (ensemble / name).write_text("user data")
    with pytest.raises(OutputConflictError, match=f"{name} .* did not write"):
        kinemol.sample(demo_data.STRUCTURE, 2, output=ensemble, overwrite=True)
    assert (ensemble / name).read_text() == "user data"


def test_file_with_name_of_output_subdirectory_is_refused(tmp_path):
    (tmp_path / "representatives").write_text("user data")
    with pytest.raises(OutputConflictError, match="representatives already exists"):
        kinemol.sample(demo_data.STRUCTURE, 2, output=tmp_path, overwrite=True)


def test_dangling_link_with_output_name_is_refused(tmp_path):
    (tmp_path / "ensemble.xtc").symlink_to("on-an-unmounted-disk.xtc")
    with pytest.raises(OutputConflictError, match=r"ensemble\.xtc already exists"):
        kinemol.sample(demo_data.STRUCTURE, 2, output=tmp_path, overwrite=True)


@pytest.mark.parametrize("alias", ["direct", "symlink", "hardlink", "dotdot", "linked_output", "missing_parent"])
@pytest.mark.parametrize("job_name", ["sample", "simulate"])
def test_input_is_never_replaced(job_name, alias, ensemble, tmp_path, monkeypatch):
    structure = ensemble / "topology.pdb"
    output = ensemble
    if alias == "symlink":
        structure = tmp_path / "link.pdb"
        structure.symlink_to(ensemble / "topology.pdb")
    elif alias == "hardlink":
        structure = tmp_path / "link.pdb"
        structure.hardlink_to(ensemble / "topology.pdb")
    elif alias == "dotdot":
        structure = ensemble / "representatives/../topology.pdb"
    elif alias == "linked_output":
        output = tmp_path / "link"
        output.symlink_to(ensemble)
    elif alias == "missing_parent":
        output = tmp_path / "missing/../ensemble"
    initial_tree = read_tree(tmp_path)
    assert "is an input" in run_cli(monkeypatch, job_name, structure, "-o", output, "--overwrite")
    with pytest.raises(OutputConflictError, match="is an input"):
        getattr(kinemol, job_name)(structure, 3, output=output, overwrite=True)
    assert read_tree(tmp_path) == initial_tree


def test_run_that_produced_an_input_is_never_replaced(ensemble, trajectory):
    initial_tree = read_tree(ensemble)
    options = {"output": ensemble, "overwrite": True}
    ensemble_topology = ensemble / "topology.pdb"
    for call in (
        lambda: kinemol.evaluate(ensemble, trajectory, top=demo_data.STRUCTURE, **options),
        lambda: kinemol.evaluate(ensemble / "ensemble.xtc", trajectory, top=demo_data.STRUCTURE, **options),
        lambda: kinemol.evaluate(trajectory, ensemble, ensemble_top=demo_data.STRUCTURE, **options),
        lambda: kinemol.evaluate(trajectory, trajectory, top=demo_data.STRUCTURE, native=ensemble_topology, **options),
        lambda: kinemol.msm(ensemble, **options),
        lambda: kinemol.forecast(trajectory, 0.1, top=ensemble_topology, **options),
        lambda: kinemol.train("marsfm", ensemble.parent, **options),
    ):
        with pytest.raises(OutputConflictError, match="is an input"):
            call()
    assert read_tree(ensemble) == initial_tree


def test_featurize_never_replaces_inputs_or_edited_features(trajectory, tmp_path):
    trajectory_copy = Path(shutil.copy(trajectory, tmp_path))
    options = {"top": demo_data.STRUCTURE, "complex": "alpha-ca", "overwrite": True}
    with pytest.raises(OutputConflictError, match="is an input"):
        kinemol.featurize(trajectory_copy, output=trajectory_copy, **options)
    assert trajectory_copy.read_bytes() == trajectory.read_bytes()
    path = tmp_path / "features.npz"
    kinemol.featurize(trajectory_copy, output=path, **options)
    with pytest.raises(OutputConflictError, match="is an input"):
        kinemol.featurize(trajectory_copy, output=path, model=path, **options)
    with np.load(path) as stored:
        arrays = dict(stored)
    for changes in ({"labels": np.arange(3)}, {"features": arrays["features"] * 2}):
        np.savez(path, **arrays | changes)
        with pytest.raises(OutputConflictError, match="modified"):
            kinemol.featurize(trajectory_copy, output=path, **options)
    del arrays["features_sha256"]  # as 0.2.1 wrote it
    np.savez(path, **arrays)
    kinemol.featurize(trajectory_copy, output=path, **options)
    assert "features_sha256" in np.load(path)


@pytest.mark.slow
def test_checkpoint_and_recipe_are_never_replaced(run_job, tmp_path):
    model = run_job("train", tmp_path)
    initial_tree = read_tree(tmp_path)
    for job_name, options in (
        ("train", {"from_model": tmp_path}),
        ("train", {"from_model": model}),
        ("train", {"recipe": tmp_path / "README.md"}),
        ("sample", {"model": tmp_path}),
    ):
        with pytest.raises(OutputConflictError, match="is an input"):
            run_job(job_name, tmp_path, overwrite=True, **options)
    assert read_tree(tmp_path) == initial_tree


@pytest.mark.slow
def test_output_may_share_a_directory_with_user_inputs(trajectory, tmp_path):
    shutil.copy(trajectory, tmp_path)
    shutil.copy(demo_data.STRUCTURE, tmp_path / "topology.pdb")
    initial_tree = read_tree(tmp_path)
    for _ in range(2):
        kinemol.evaluate(tmp_path, tmp_path, output=tmp_path, overwrite=True)
    assert initial_tree.items() < read_tree(tmp_path).items()


@pytest.mark.slow
def test_files_of_another_command_stay_replaceable(ensemble, run_job):
    frames = (ensemble / "ensemble.xtc").read_bytes()
    run_job("evaluate", ensemble, overwrite=True)
    assert (ensemble / "ensemble.xtc").read_bytes() == frames
    run_job("sample", ensemble, overwrite=True)
    assert len(mdtraj.load(ensemble / "ensemble.xtc", top=ensemble / "topology.pdb")) == 3


def test_run_without_checksums_is_replaced_unless_modified_later(ensemble):
    remove_checksums(ensemble)
    report_mtime = (ensemble / "report.html").stat().st_mtime
    os.utime(ensemble / "rmsf.csv", (report_mtime + 3600, report_mtime + 3600))
    with pytest.raises(OutputConflictError, match=r"rmsf\.csv .* modified"):
        kinemol.sample(demo_data.STRUCTURE, 2, output=ensemble, overwrite=True)
    os.utime(ensemble / "rmsf.csv", (report_mtime, report_mtime))
    kinemol.sample(demo_data.STRUCTURE, 2, output=ensemble, overwrite=True)
    assert len(list((ensemble / "representatives").iterdir())) == 2


def test_conflict_during_job_keeps_user_file_and_results(tmp_path):
    def write_user_file(label, completed_count, total):
        (tmp_path / "rmsf.csv").write_text("user data")

    with pytest.raises(OutputConflictError, match="results of this job are in"):
        kinemol.sample(demo_data.STRUCTURE, 3, output=tmp_path, overwrite=True, progress=write_user_file)
    (results,) = tmp_path.glob("kinemol-results-*")
    assert (tmp_path / "rmsf.csv").read_text() == "user data"
    assert len(mdtraj.load(results / "ensemble.xtc", top=results / "topology.pdb")) == 3


def test_overwrite_completes_interrupted_replacement(ensemble, monkeypatch):
    move = shutil.move

    def move_then_interrupt(source, destination):
        move(source, destination)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_then_interrupt)
        kinemol.sample(demo_data.STRUCTURE, 2, output=ensemble, overwrite=True)
    assert (ensemble / "ensemble.xtc").exists()
    assert not (ensemble / "run.json").exists()
    kinemol.sample(demo_data.STRUCTURE, 2, output=ensemble, overwrite=True)
    assert (ensemble / "run.json").exists()
    assert not list(ensemble.glob(".*"))


@pytest.mark.parametrize("job_name", ["simulate", pytest.param("train", marks=pytest.mark.slow)])
def test_user_unfinished_directory_is_kept(job_name, run_job, tmp_path):
    checkpoint_directory = tmp_path / "unfinished"
    (checkpoint_directory / "chapters").mkdir(parents=True)
    for name in ("chapters/thesis.tex", "weights.pt", "replica_7.xtc"):
        (checkpoint_directory / name).write_text("user data")
    initial_tree = read_tree(checkpoint_directory)
    with pytest.raises(KeyboardInterrupt):
        run_job(job_name, tmp_path, progress=create_interrupting_callback(STAGE_LABELS[job_name], 2))
    run_job(job_name, tmp_path, seed=1, overwrite=True)
    assert read_tree(checkpoint_directory) == initial_tree


@pytest.mark.parametrize(
    ("job_name", "name"),
    [
        ("simulate", "replica_0.xtc"),
        ("simulate", "state.npz"),
        pytest.param("train", "training-the-flow.pt", marks=pytest.mark.slow),
    ],
)
def test_user_file_with_checkpoint_name_is_refused(job_name, name, run_job, tmp_path):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished" / name).write_text("user data")
    initial_tree = read_tree(tmp_path)
    with pytest.raises(OutputConflictError, match=f"{name} .* did not write"):
        run_job(job_name, tmp_path, overwrite=True)
    assert read_tree(tmp_path) == initial_tree


@pytest.mark.parametrize("job_name", ["simulate", pytest.param("train", marks=pytest.mark.slow)])
def test_stopped_run_without_index_resumes(job_name, run_job, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(job_name, tmp_path, progress=create_interrupting_callback(STAGE_LABELS[job_name], 2))
    (tmp_path / f"unfinished/.kinemol.{job_name}.json").unlink()  # 0.2.1 wrote none
    run_job(job_name, tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["resumed_at_step" if job_name == "simulate" else "resumed"]
    assert not (tmp_path / "unfinished").exists()
