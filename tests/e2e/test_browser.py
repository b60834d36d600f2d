"""Every report and every tab of the Space in Chromium, with no network, and the Space through its API."""

import io
import json
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import matplotlib.image
import mdtraj
import numpy as np
import pytest
from gradio.utils import get_upload_folder
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from playwright.sync_api import expect, sync_playwright
from support.processes import build_subprocess_environment, find_free_port, run_cli, wait_until
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import demo_data
from kinemol.app import jobs

TOPOLOGY_PATH, HTML_PAYLOAD = demo_data.STRUCTURE, "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser_flags = [
            "--use-angle=swiftshader",
            "--enable-unsafe-swiftshader",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        yield playwright.chromium.launch(executable_path=chromium, args=browser_flags)


@pytest.fixture
def page(browser):
    """It fails on any console error, dialog, or request that is not for a file or this machine."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 1000}), []
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda x: None if re.match(r"file:|data:|blob:|http://127\.0\.0\.1", x.url) else errors.append(x.url)
    )
    yield page
    page.close()
    assert not errors


def assert_viewer_animates(frame, caption):
    counter, stage = frame.locator("#frame"), frame.locator("#stage")
    expect(frame.locator("#caption")).to_contain_text(caption, timeout=90_000)
    stage.scroll_into_view_if_needed()
    expect(counter).not_to_have_text(counter.inner_text(), timeout=20_000)
    screenshots = []
    frame.locator("#play").click()
    for value in "01":
        frame.locator("#slider").fill(value)
        screenshots.append(matplotlib.image.imread(io.BytesIO(stage.screenshot()))[..., :3])
    assert (np.ptp(screenshots[0], axis=-1) > 0.15).mean() > 0.005, "nothing coloured was drawn"
    assert (np.abs(screenshots[0] - screenshots[1]).max(axis=-1) > 0.1).mean() > 0.001, "the frames are the same"


def write_files_with_html_names(trajectory, directory):
    """Their names and their chain's name hold HTML."""
    import gemmi

    structure = gemmi.read_structure(str(TOPOLOGY_PATH))
    structure.rename_chain("A", "</script><b>")
    structure.name = HTML_PAYLOAD
    structure.make_mmcif_document().write_file(str(top := directory / f"{HTML_PAYLOAD}.cif"))
    trajectory[:500].save(run := directory / f"{HTML_PAYLOAD}.xtc")
    return top, run


@pytest.mark.parametrize(
    ("job", "caption", "figures"),
    [
        ("sample", "not time", 4), ("simulate", "not physical time", 6), ("msm", "not time", 5),
        ("featurize", "not continuous time", 1), ("forecast", "not a conformation", 1),
        ("evaluate", "not continuous time", 5),
        ("train", None, 2), ("evaluate many", None, 0),
    ],
)  # fmt: skip
@pytest.mark.slow
@pytest.mark.browser
def test_report_renders_offline_and_escapes_names(
    job, caption, figures, page, chignolin_trajectory, quick_recipe_paths, tmp_path
):
    (top, run), output_directory = write_files_with_html_names(chignolin_trajectory, tmp_path), tmp_path / "out"
    common_options = {"top": top, "temperature_kelvin": 390, "output": output_directory}

    def evaluate_many():
        (directory := tmp_path / "set" / HTML_PAYLOAD).mkdir(parents=True)
        shutil.copy(run, directory)
        kinemol.evaluate(directory.parent, directory.parent, **common_options)

    {
        "sample": lambda: kinemol.sample(top, 20, output=output_directory),
        "simulate": lambda: kinemol.simulate(top, 3000, output=output_directory),
        "msm": lambda: kinemol.msm(run, features="tica", n_states=4, **common_options),
        "featurize": lambda: kinemol.featurize(run, top=top, complex="alpha-ca", output=output_directory / "x.npz"),
        "forecast": lambda: kinemol.forecast(run, 0.2, **common_options),
        "evaluate": lambda: kinemol.evaluate(run, demo_data.TRAJECTORY, **common_options),
        "train": lambda: kinemol.train("cgschnet", run, recipe=quick_recipe_paths["cgschnet"], **common_options),
        "evaluate many": evaluate_many,
    }[job]()
    page.goto(next(output_directory.glob("*report.html")).as_uri())
    if caption:
        assert_viewer_animates(page, caption)
    assert page.locator("figure > svg").count() == figures
    assert page.locator("img, b").count() == 0
    assert HTML_PAYLOAD in page.inner_text("body")
    assert not (output_directory / "README.md").exists() or "<img" not in (output_directory / "README.md").read_text()


def test_plot_functions_return_notebook_figures(chignolin_trajectory):
    figure = kinemol.plots.flexibility(chignolin_trajectory)
    ca = chignolin_trajectory.atom_slice(chignolin_trajectory.topology.select("name CA"))
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_ydata()[1:], 10 * mdtraj.rmsf(ca.superpose(ca[0]), None), rtol=0.03
    )
    assert figure._repr_svg_().startswith("<svg")
    assert "Å" in figure.axes[0].get_ylabel()
    displacements = (ca.xyz - ca.xyz.mean(axis=0)).swapaxes(0, 1).reshape(10, -1)
    np.testing.assert_allclose(
        kinemol.plots.residue_maps(chignolin_trajectory).axes[1].images[0].get_array(),
        np.corrcoef(displacements),
        atol=0.03,
    )


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("gradio")))
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        server = kinemol.demo(port=find_free_port(), block=False)
        assert server.local_url.startswith("http://127.0.0.1:")
        yield server.local_url
        server.close()


@pytest.mark.parametrize(
    ("tab", "caption"),
    [
        ("Sample", "not time"),
        ("Topology and states", "not time"),
        ("Simulate", "not physical"),
        ("Forecast", "not a conformation"),
    ],
)
@pytest.mark.slow
@pytest.mark.browser
@pytest.mark.network
def test_tab_example_produces_report_and_downloads(tab, caption, space, page, tmp_path):
    page.goto(space)
    page.get_by_role("tab", name=tab).click()
    page.get_by_role("button", name="Try it on chignolin").locator("visible=true").click()
    assert_viewer_animates(page.frame_locator("iframe[title=Report]"), caption)
    with page.expect_download() as download:
        page.locator("a[download='results.zip']").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    pdb = min(tmp_path.rglob("*.pdb"), key=lambda path: len(path.parts))
    assert mdtraj.load(next(tmp_path.glob("*.xtc"), pdb), top=pdb).n_residues == 10
    assert "gradio" not in (tmp_path / "run.json").read_text()


@pytest.mark.slow
@pytest.mark.browser
@pytest.mark.network
def test_cancel_stops_job_and_page_shows_later_errors(space, page, tmp_path, monkeypatch):
    started, stopped, write = threading.Event(), threading.Event(), jobs.SimulateJob.write

    def write_and_record_cancellation(*arguments, **options):
        started.set()
        try:
            return write(*arguments, **options)
        except jobs.JobCancelledError:
            stopped.set()
            raise

    monkeypatch.setattr(jobs.SimulateJob, "write", write_and_record_cancellation)
    page.goto(space)
    page.get_by_role("tab", name="Simulate").click()
    tab = page.get_by_role("tabpanel").locator("visible=true")
    tab.locator("input[type=file]").first.set_input_files(TOPOLOGY_PATH)
    expect(tab.get_by_text("chignolin", exact=True)).to_be_visible()
    tab.get_by_label("Steps").fill("500000")
    tab.get_by_role("button", name="Run").click()
    expect(tab.get_by_text("Simulating")).to_be_visible(timeout=30_000)
    tab.get_by_role("button", name="Cancel").click()
    wait_until(lambda: page.wait_for_timeout(20) or stopped.is_set(), 20)

    page.get_by_role("tab", name="Sample").click()
    page.get_by_label("Or a PDB id").fill(HTML_PAYLOAD)
    tab.get_by_role("button", name="Run").click()
    expect(page.get_by_text("Upload a structure")).to_be_visible()


def request_sample(url, structure, **options):
    return Client(url, verbose=False).predict(structure=structure, api_name="/sample", **{"n": 5} | options)


@pytest.mark.slow
@pytest.mark.network
def test_concurrent_sessions_get_separate_results(space, tmp_path):
    def sample_as_visitor(i):
        (directory := tmp_path / str(i)).mkdir()
        path = write_pdb_text(directory, format_pdb_chain("AEELLKKAFELVKRGDYEEA"[: 12 + i]))  # all have one name
        files = {Path(x).name: x for x in request_sample(space, handle_file(path), n=5 + i, seed=i)[1]}
        return mdtraj.load(files["ensemble.xtc"], top=files["topology.pdb"]), path

    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(sample_as_visitor, range(5)))
    for i, (ensemble, path) in enumerate(results):
        np.testing.assert_allclose(ensemble.xyz, kinemol.sample(path, 5 + i, seed=i).xyz, atol=1e-3)


@pytest.mark.slow
@pytest.mark.network
def test_space_rejects_server_paths_and_excess_counts(space, tmp_path):
    secret = write_pdb_text(tmp_path, format_pdb_chain(), "secret.pdb")
    for options, message in [
        ({"structure": None, "pdb_id": str(secret)}, "Upload a structure"),
        ({"structure": handle_file(TOPOLOGY_PATH), "model": str(tmp_path)}, "not in the list of choices"),
        ({"structure": handle_file(TOPOLOGY_PATH), "n": 10**6}, "1 to 2,000 conformations"),
        ({"structure": handle_file(write_pdb_text(tmp_path, "", "x.h5"))}, "structure and trajectory files"),
    ]:
        with pytest.raises(AppError, match=message):
            request_sample(space, **options)
    data = [{"path": str(secret), "meta": {"_type": "gradio.FileData"}}, "", 5, "", 0, "marsfm-native", 0]
    event = httpx.post(f"{space}gradio_api/call/sample", json={"data": data}).json().get("event_id")
    assert event is None or "event: error" in httpx.get(f"{space}gradio_api/call/sample/{event}", timeout=60).text
    for path in (secret, TOPOLOGY_PATH.with_name("__init__.py"), Path(get_upload_folder())):
        assert httpx.get(f"{space}gradio_api/file={path}").status_code in (403, 404)


@pytest.mark.slow
@pytest.mark.network
def test_exported_space_runs_standalone(tmp_path, monkeypatch):
    assert run_cli(monkeypatch, "demo", "--write", tmp_path / "space") == 0
    assert "not empty" in run_cli(monkeypatch, "demo", "--write", tmp_path / "space")
    assert "app_file: space_app.py" in (tmp_path / "space/README.md").read_text()
    assert "gemmi" in (tmp_path / "space/requirements.txt").read_text()
    environment = build_subprocess_environment(
        PYTHONPATH="",
        GRADIO_SERVER_PORT=str(port := find_free_port()),
        PYTHONUNBUFFERED="1",
        GRADIO_TEMP_DIR=str(tmp_path / "cache"),
    )
    with subprocess.Popen(
        [sys.executable, "space_app.py"], cwd=tmp_path / "space", env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert f"127.0.0.1:{port}" in server.stdout.readline()
            config = httpx.get(f"http://127.0.0.1:{port}/gradio_api/info").text
        finally:
            server.kill()
    assert json.loads(config)["named_endpoints"].keys() == {"/sample", "/states", "/simulate", "/forecast"}
