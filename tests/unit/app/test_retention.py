"""Nothing that the Space derives from an upload outlives the deletion of that upload."""

import os
import shutil
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gradio.route_utils import delete_files_created_by_app
from gradio.utils import get_upload_folder
from gradio_client import Client, handle_file
from support.processes import find_free_port

import kinemol
from kinemol import demo_data
from kinemol.app import interface
from kinemol.app.retention import protect_uploads
from kinemol.inference.forecasting.esm import compute_chain_embedding
from kinemol.utils.cache import load_or_compute_arrays
from kinemol.utils.parallel import map_in_threads


@pytest.fixture
def server_directory(tmp_path, monkeypatch):
    """The parent of every directory that the server writes to."""
    directory = tmp_path / "server"
    for variable in ("XDG_CACHE_HOME", "GRADIO_TEMP_DIR", "TMPDIR"):
        (directory / variable).mkdir(parents=True)
        monkeypatch.setenv(variable, str(directory / variable))
    monkeypatch.setattr(tempfile, "tempdir", str(directory / "TMPDIR"))
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    return directory


def list_data_files(directory):
    """Compiled kernels are excluded, because they do not depend on any input."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.stat().st_size)
    return [path for path in paths if path.suffix not in (".nbi", ".nbc")]


def test_only_uploads_suspend_the_stage_and_embedding_caches(server_directory, tmp_path, tiny_esm_directory):
    def fill_caches():
        map_in_threads(lambda key: load_or_compute_arrays("features", key, lambda: {"vectors": np.ones(3)}), [0, 1])
        compute_chain_embedding("ACDEFGHIK", tiny_esm_directory)

    example_path = shutil.copy(demo_data.STRUCTURE, tmp_path)
    (upload_path := tmp_path / "private.pdb").write_text("ATOM")
    with protect_uploads([example_path, str(upload_path)]):
        fill_caches()
    assert list_data_files(server_directory) == []
    with protect_uploads([example_path]):
        fill_caches()
    assert sorted(path.parent.name for path in list_data_files(server_directory)) == ["esm", "stages", "stages"]


@pytest.mark.slow
@pytest.mark.network
def test_deleting_uploads_leaves_no_derived_data(server_directory, tmp_path, chignolin_trajectory):
    chignolin_trajectory[:200].save(trajectory_path := tmp_path / "private.xtc")
    server = kinemol.demo(port=find_free_port(), block=False)
    try:
        client = Client(server.local_url, verbose=False, download_files=False)
        report, downloads = client.predict(
            [handle_file(trajectory_path)], handle_file(demo_data.STRUCTURE), states=3, api_name="/states"
        )
        assert "Slow states" in report
        (upload_path,) = server_directory.rglob("private.xtc")
        assert upload_path.stat().st_ctime_ns >= max(Path(file["path"]).stat().st_ctime_ns for file in downloads)
        delete_files_created_by_app(server, age=None)
        assert list_data_files(server_directory) == []
        session_values = repr(list(server.state_holder.session_data[client.session_hash].components))
        assert "Slow states" not in session_values
        assert "private.xtc" not in session_values
    finally:
        server.close()


@pytest.mark.slow
def test_notes_reach_the_report_and_not_the_server_log(server_directory, tmp_path, chignolin_trajectory, caplog):
    chignolin_trajectory[:2].save(tmp_path / "models.pdb")
    chignolin_trajectory[:200].save(tmp_path / "run.xtc")
    run_states = next(event.fn for event in interface.build_interface().fns.values() if event.api_name == "states")
    form_values = [[str(tmp_path / "run.xtc")], str(tmp_path / "models.pdb"), "tica", 3, "", ""]
    with warnings.catch_warnings(record=True, action="always") as caught, caplog.at_level("INFO", "kinemol"):
        report, _ = run_states(*form_values, SimpleNamespace(session_hash="visitor"), lambda *arguments: None)
    assert "Used the first of 2 models." in report
    assert [warning for warning in caught if warning.category is kinemol.KinemolWarning] == []
    assert [record for record in caplog.records if record.name == "kinemol.notes"] == []


@pytest.mark.slow
def test_results_that_never_reach_the_visitor_are_deleted(server_directory, tmp_path):
    blocks = interface.build_interface()
    run_sample = next(event.fn for event in blocks.fns.values() if event.api_name == "sample")
    upload_path = shutil.copy(demo_data.STRUCTURE, tmp_path)
    request = SimpleNamespace(session_hash="visitor")
    _, downloads = run_sample(upload_path, "", 3, "", 0, "marsfm-native", 0, request, lambda *arguments: None)
    assert downloads
    assert all(Path(path).is_relative_to(get_upload_folder()) for path in downloads)
    delete_files_created_by_app(blocks, age=None)
    assert not any(map(os.path.exists, downloads))
