"""`batch` on real dask clusters."""

import csv
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from distributed import Client, LocalCluster
from support.processes import build_subprocess_environment, run_cli, start_subprocess, wait_until
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError, demo_data
from kinemol.workflows.batch import worker


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def structure_directory(tmp_path):
    (directory := tmp_path / "in").mkdir()
    for i in range(8):
        write_pdb_text(directory, format_pdb_chain("AEELLKKAFELVKRGDYEEA"[: 12 + i]), f"p{i}.pdb")
    return directory


def read_summary(directory):
    with (directory / "summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_batch_survives_killed_client_and_worker(client, structure_directory, tmp_path):
    output_directory = tmp_path / "out"
    options = [
        "kinemol",
        "batch",
        structure_directory,
        "-n",
        60,
        "--scheduler",
        client.scheduler.address,
        "-o",
        output_directory,
    ]

    def count_finished_items():
        return len(list(output_directory.glob("p*/item.json")))

    process = start_subprocess(*options)
    wait_until(lambda: count_finished_items() >= 1)
    process.kill()
    process.communicate()
    with ThreadPoolExecutor() as pool:
        initial_state, worker_pid = count_finished_items(), min(client.run(os.getpid).values())
        rerun = pool.submit(kinemol.batch, structure_directory, output_directory, n=60, scheduler=client)
        wait_until(lambda: count_finished_items() > initial_state and any(client.processing().values()))
        os.kill(worker_pid, signal.SIGKILL)
        rows = rerun.result()
    assert initial_state < 8
    assert {row["status"] for row in rows} == {"kept", "done"}
    assert sorted(x.name for x in output_directory.iterdir()) == [
        *(f"p{i}" for i in range(8)),
        "report.html",
        "run.json",
        "summary.csv",
    ]
    assert not list(output_directory.rglob(".*"))
    assert [row["name"] for row in read_summary(output_directory)] == [f"p{i}" for i in range(8)]
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for i in range(8):
            kinemol.sample(structure_directory / f"p{i}.pdb", 60, output=tmp_path / f"serial{i}")
            assert (tmp_path / f"serial{i}/ensemble.xtc").read_bytes() == (
                output_directory / f"p{i}/ensemble.xtc"
            ).read_bytes()
    finally:
        torch.set_num_threads(thread_count)


def test_failures_are_isolated_and_rerun_computes_only_changed_items(client, structure_directory, tmp_path):
    (structure_directory / "empty.pdb").write_text("")
    lines = [
        "name,path,n",
        "=SUM(A1),in/p0.pdb,",
        "../up,in/p1.pdb,4",
        "c,in/p2.pdb,",
        ",in/empty.pdb,",
        "lost,in/no.pdb,",
        "word,in/p3.pdb,many",
        "mine,in/p4.pdb,",
    ]
    (manifest := tmp_path / "list.csv").write_text("\n".join(lines))
    (output_directory := tmp_path / "out" / "mine").mkdir(parents=True)
    output_directory = output_directory.parent

    def run_and_get_statuses():
        return [row["status"] for row in kinemol.batch(manifest, output_directory, n=3, scheduler=client)]

    assert run_and_get_statuses() == ["done"] * 3 + ["failed"] * 4
    rows = read_summary(output_directory)
    assert [(x["name"], x["folder"], x["frames"]) for x in rows[:2]] == [
        ("'=SUM(A1)", "SUM_A1", "3"),
        ("../up", "up", "4"),
    ]
    assert all(
        expected_phrase in row["reason"]
        for expected_phrase, row in zip(["is empty", "not a file", "whole number", "Move it"], rows[3:], strict=True)
    )
    mtime_ns = (output_directory / "up/ensemble.xtc").stat().st_mtime_ns
    shutil.copy(structure_directory / "p5.pdb", structure_directory / "p0.pdb")
    (output_directory / "c/rmsf.csv").unlink()
    assert run_and_get_statuses()[:3] == ["replaced", "kept", "replaced"]
    assert (output_directory / "up/ensemble.xtc").stat().st_mtime_ns == mtime_ns
    (output_directory / "c/my notes.txt").write_text("keep")
    shutil.copy(structure_directory / "p5.pdb", structure_directory / "p2.pdb")
    assert run_and_get_statuses()[:3] == ["kept", "kept", "failed"]
    assert (output_directory / "c/my notes.txt").exists()
    assert all(info.misses == 1 for info in client.run(lambda: worker._load_worker_model.cache_info()).values())


@pytest.mark.parametrize(
    ("job", "options", "file"),
    [
        ("simulate", {"steps": 200}, "ensemble.xtc"),
        ("featurize", {"complex": "alpha-ca"}, "features.npz"),
        ("forecast", {"horizon_ns": 0.1, "temperature_kelvin": 390}, "metrics.json"),
    ],
)
def test_job_writes_its_output_file(job, options, file, client, chignolin_trajectory, tmp_path):
    (directory := tmp_path / "in").mkdir()
    shutil.copy(demo_data.STRUCTURE, directory / "topology.pdb")
    chignolin_trajectory[:300].save(directory / "run.xtc")
    (row,) = kinemol.batch(directory, tmp_path / "out", job=job, scheduler=client, **options)
    assert row["status"] == "done", row
    assert (tmp_path / "out" / row["folder"] / file).is_file()


@pytest.mark.slow
def test_command_starts_local_cluster(tmp_path, chignolin_path, monkeypatch):
    (tmp_path / "list.csv").write_text(f"path\n{chignolin_path}\nmissing.pdb\n")
    process = start_subprocess(
        "kinemol", "batch", tmp_path / "list.csv", "-n", 2, "--workers", 1, "-o", tmp_path / "out"
    )
    output, errors = process.communicate()
    assert process.returncode == 1, errors
    assert "1 done, 1 failed" in output, errors
    assert errors.startswith("missing: "), errors
    assert json.loads((tmp_path / "out/run.json").read_text())["items"] == {"done": 1, "failed": 1}
    assert "no setting steps" in run_cli(
        monkeypatch, "batch", tmp_path / "list.csv", "--steps", 5, "-o", tmp_path / "b"
    )
    assert "another job" in run_cli(
        monkeypatch, "batch", tmp_path / "list.csv", "--job", "simulate", "-o", tmp_path / "out"
    )


@pytest.mark.slow
def test_report_renders_after_batch_index_in_same_process(tmp_path):
    """The index is written without the plots, and shares templates with pages that need them."""
    script = (
        "from kinemol.report.templating import render_table_page\n"
        "render_table_page('A batch', '', [], [], {'notes': [], 'seed': 0, 'kinemol_version': ''})\n"
        "from kinemol import demo_data, sample\n"
        "sample(demo_data.STRUCTURE, 3, output='out')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=build_subprocess_environment(), check=True)
    assert "<svg" in (tmp_path / "out/report.html").read_text()


@pytest.fixture
def single_item(client, chignolin_path, tmp_path):
    """A function that runs a batch of one item and returns its row, and that item's directory after the first run."""
    (tmp_path / "in").mkdir()
    shutil.copy(chignolin_path, tmp_path / "in")

    def run_batch(**options):
        (row,) = kinemol.batch(tmp_path / "in", tmp_path / "out", scheduler=client, **{"n": 3} | options)
        return row

    assert run_batch()["status"] == "done"
    return run_batch, tmp_path / "out/chignolin"


@pytest.mark.slow
def test_rerun_never_discards_edits(single_item):
    run_batch, item = single_item
    original = (item / "rmsf.csv").read_text()
    (item / "rmsf.csv").write_text(original + "my comment\n")
    row = run_batch()
    assert row["status"] == "kept"
    assert "rmsf.csv" in row["reason"]
    for edited in (original + "my comment\n", original.replace("chain", "CHAIN")):
        (item / "rmsf.csv").write_text(edited)
        row = run_batch(n=4)
        assert row["status"] == "failed"
        assert "rmsf.csv" in row["reason"]
        assert (item / "rmsf.csv").read_text() == edited
    (item / "rmsf.csv").write_text(original)
    os.truncate(item / "ensemble.xtc", 100)
    assert run_batch()["status"] == "failed"
    assert (item / "ensemble.xtc").stat().st_size == 100
    (item / "ensemble.xtc").unlink()
    assert run_batch()["status"] == "replaced"
    with (item.parent / "summary.csv").open("a") as file:
        file.write("my total\n")
    with pytest.raises(KinemolError, match=r"summary\.csv .* modified"):
        run_batch()


@pytest.mark.slow
def test_batch_without_checksums_resumes(single_item):
    run_batch, item = single_item
    for path in (item / "item.json", item.parent / "run.json"):
        record = json.loads(path.read_text())
        del record["sha256"]
        path.write_text(json.dumps(record))
    (item.parent / ".staging/tmpab3_x9zq/new").mkdir(parents=True)
    assert run_batch()["status"] == "kept"
    assert not (item.parent / ".staging").exists()
    (item.parent / ".staging/drafts").mkdir(parents=True)
    assert run_batch(n=4)["status"] == "replaced"
    assert (item.parent / ".staging/drafts").exists()


@pytest.mark.slow
def test_batch_never_replaces_its_inputs(single_item, client, tmp_path):
    _, item = single_item
    initial_state = (item / "topology.pdb").read_bytes()
    (manifest := tmp_path / "summary.csv").write_text(f"name,path\nchignolin,{item / 'topology.pdb'}\n")
    (row,) = kinemol.batch(manifest, item.parent, n=3, scheduler=client)
    assert row["status"] == "failed"
    assert "is an input" in row["reason"]
    assert (item / "topology.pdb").read_bytes() == initial_state
    with pytest.raises(KinemolError, match=r"summary\.csv is an input"):
        kinemol.batch(manifest, tmp_path, n=3, scheduler=client)
    with pytest.raises(KinemolError, match=r"run\.json is an input"):
        kinemol.evaluate(item.parent, item.parent, output=item.parent, overwrite=True)


@pytest.mark.slow
def test_failed_batch_report_keeps_summary(single_item, monkeypatch):
    run_batch, item = single_item
    monkeypatch.setattr("kinemol.report.templating.render_template", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        run_batch()
    assert [row["status"] for row in read_summary(item.parent)] == ["kept"]


@pytest.mark.slow
def test_failure_reasons_name_flag_and_column(client, tmp_path):
    manifest_path = tmp_path / "list.csv"
    manifest_path.write_text(f"name,path,horizon\na,{demo_data.TRAJECTORY},\nb,{demo_data.TRAJECTORY},1ns\n")
    no_horizon, no_topology = kinemol.batch(manifest_path, tmp_path / "output", job="forecast", scheduler=client)
    assert no_horizon["reason"] == "It has no horizon. Give --horizon (or the manifest column horizon)."
    assert "--top (or the manifest column top)" in no_topology["reason"]
