"""Pushing and loading, against a local mock of the Hub's HTTP API."""

import base64
import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import torch
from huggingface_hub import ModelCard
from support.mdcath import write_mdcath_file
from support.processes import build_subprocess_environment
from transformers import AutoConfig, AutoModel

import kinemol
from kinemol import demo_data
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY


class MockHubHandler(BaseHTTPRequestHandler):
    """`server.repos[id][branch or commit]` maps paths to bytes."""

    def log_message(self, *arguments):
        pass

    def send_reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def store_commit(self, repo, files):
        sha = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.server.repos[repo][sha] = files
        return sha

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        repos = self.server.repos
        url = f"http://{self.headers['Host']}"
        if self.path == "/api/repos/create":
            repo = "{organization}/{name}".format(**json.loads(body))
            repos.setdefault(repo, {"main": {}})
            return self.send_reply({"url": f"{url}/{repo}"})
        if self.path == "/api/validate-yaml":
            return self.send_reply({})
        repo, action, branch = re.fullmatch(r"/api/models/(.+?/.+?)/(\w+)/([^?]+).*", self.path).groups()
        if action == "branch":
            repos[repo].setdefault(branch, dict(repos[repo]["main"]))
            return self.send_reply({})
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.send_reply(
                {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        uploads = [record["value"] for record in map(json.loads, body.splitlines()) if record["key"] == "file"]
        repos[repo][branch] = repos[repo][branch] | {
            file["path"]: base64.b64decode(file["content"]) for file in uploads
        }
        sha = self.store_commit(repo, repos[repo][branch])
        return self.send_reply({"commitUrl": f"{url}/{repo}/commit/{sha}", "commitOid": sha})

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        match = re.fullmatch(r"(?:/api/\w+|/datasets)?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?", path)
        if not match or match[1] not in self.server.repos:
            return self.send_reply({}, 404, X_Error_Code="RepoNotFound")
        repo, action, revision, file_name = match.groups()
        files = self.server.repos[repo].get(revision or "main")
        if files is None:
            return self.send_reply({}, 404, X_Error_Code="RevisionNotFound")
        sha = self.store_commit(repo, files)
        if action == "tree":
            return self.send_reply(
                [
                    {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                    for name, content in files.items()
                ]
            )
        if action != "resolve":
            return self.send_reply({"id": repo, "sha": sha, "siblings": [{"rfilename": name} for name in files]})
        if file_name not in files:
            return self.send_reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        return self.send_reply(
            files[file_name], ETag=f'"{hashlib.sha1(files[file_name]).hexdigest()}"', X_Repo_Commit=sha
        )

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    """The mock server. Its `run(script, **environment)` runs Python in a process whose Hub endpoint is the mock."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.repos = {}
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub_environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_TOKEN": "hf_test",
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_ETAG_TIMEOUT": "60",
            "HF_HUB_DOWNLOAD_TIMEOUT": "60",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }

        def run_script(script, **extra_environment):
            process = subprocess.run(
                [sys.executable, "-c", script],
                env=build_subprocess_environment(**hub_environment, **extra_environment),
                cwd=tmp_path,
                capture_output=True,
                text=True,
            )
            assert process.returncode == 0, process.stderr

        server.run = run_script
        yield server
        server.shutdown()


SETUP_SCRIPT = """
import kinemol, numpy as np, pytest, torch
from kinemol import demo_data
from kinemol.utils.filesystem import BUNDLED_CHECKPOINTS_DIRECTORY

def compute_output(model):
    if isinstance(model, kinemol.MarsFM):
        return kinemol.sample(demo_data.STRUCTURE, 3, model=model).xyz
    if isinstance(model, kinemol.VAMPNet):
        return model(torch.ones(2, 384)).detach().numpy()
    calpha_xyz = kinemol.read_structure(demo_data.STRUCTURE).frames.origin[None]
    if isinstance(model, kinemol.CGSchNet):
        return model(calpha_xyz).forces.numpy()
    embeddings = kinemol.esm_embeddings(model, "YYDPETGTWY")
    z = model.encode([[6] * 10], kinemol.prepare_coords(calpha_xyz), None, embeddings, [390])
    return model.advance(z, 50).numpy()

MODELS = {
    "marsfm": kinemol.MarsFM.from_pretrained("marsfm-native"),
    "cgschnet": kinemol.CGSchNet.from_pretrained("cgschnet-chignolin"),
    "moljepa": kinemol.load_pretrained(),
    "vampnet": kinemol.VAMPNet.from_pretrained("marsfm-mflood-chignolin", subfolder="vampnet"),
}
"""
LOAD_SCRIPT = """
for name, model in MODELS.items():
    for repo, options in ((f"lab/{name}", {}), ("lab/all", {"revision": "v2", "subfolder": name})):
        loaded_model = type(model).from_pretrained(repo, **options)
        assert np.array_equal(compute_output(loaded_model), compute_output(model))
        assert loaded_model.card == model.card
"""


@pytest.mark.slow
@pytest.mark.network
def test_pushed_models_load_the_same_online_and_from_the_cache(hub):
    push_script = """
for name, model in MODELS.items():
    model.push_to_hub(f"lab/{name}")
    model.push_to_hub("lab/all", revision="v2", subfolder=name)
with pytest.raises(kinemol.KinemolError, match="Cannot open"):
    kinemol.CGSchNet.from_pretrained("lab/all", subfolder="cgschnet")  # not on the main branch
"""
    hub.run(SETUP_SCRIPT + push_script + LOAD_SCRIPT)
    assert (
        hub.repos["lab/cgschnet"]["main"]["README.md"]
        == (BUNDLED_CHECKPOINTS_DIRECTORY / "cgschnet-chignolin/README.md").read_bytes()
    )
    hub.run(
        "from transformers import AutoModel\n"
        "model = AutoModel.from_pretrained('lab/cgschnet', trust_remote_code=True)\n"
        "import kinemol, os\n"
        "model.save_pretrained('saved')\n"
        "assert type(model) is kinemol.CGSchNet\n"
        "assert len(os.listdir('saved')) == 5, os.listdir('saved')"
    )
    hub.requests.clear()
    hub.run(SETUP_SCRIPT + LOAD_SCRIPT, HF_HUB_OFFLINE="1")
    assert not hub.requests


@pytest.mark.slow
@pytest.mark.network
def test_save_pretrained_pushes_to_the_revision_and_downloads_are_verified(hub):
    hub.run(
        "import kinemol\n"
        "model = kinemol.CGSchNet.from_pretrained('cgschnet-chignolin')\n"
        "model.save_pretrained('a', push_to_hub=True, repo_id='lab/a', revision='v2')\n"
        "model.save_pretrained('b', push_to_hub=True, repo_id='lab/b', subfolder='cg', variant='x')\n"
    )
    assert hub.repos["lab/a"]["main"] == {}
    assert "cg/model.x.safetensors" in hub.repos["lab/b"]["main"]
    files = hub.repos["lab/a"]["v2"]
    weights = files["model.safetensors"]
    hub.repos["lab/damaged"] = {"main": files | {"model.safetensors": weights[:-1000] + bytes(1000)}}
    hub.run(
        "import kinemol, pytest\n"
        "kinemol.CGSchNet.from_pretrained('lab/a', revision='v2')\n"
        "with pytest.raises(kinemol.KinemolError, match='SHA-256'):\n"
        "    kinemol.CGSchNet.from_pretrained('lab/damaged')\n"
    )


@pytest.mark.slow
@pytest.mark.network
def test_only_selected_mdcath_domains_are_downloaded(hub, chignolin_trajectory, tmp_path):
    paths = [
        write_mdcath_file(
            tmp_path / f"mdcath_dataset_{name}.h5", demo_data.STRUCTURE, {(320, 0): chignolin_trajectory.xyz[:9] * 10}
        )
        for name in "abc"
    ]
    hub.repos["lab/mdCATH"] = {"main": {f"data/{path.name}": path.read_bytes() for path in paths}}
    hub.run(
        "from pathlib import Path\n"
        "from kinemol.data.discovery import discover_datasets, discover_single_dataset\n"
        "specs = discover_datasets([Path('hf://datasets/lab/mdCATH')], names={'a', 'c'})\n"
        "assert [(spec.name, len(spec.sources[0])) for spec in specs] == [('a', 9), ('c', 9)]\n"
        "assert discover_single_dataset(['hf://datasets/lab/mdCATH/c'], None).name == 'c'"
    )
    assert not any("dataset_b" in path for path in hub.requests)


@pytest.mark.parametrize("name", sorted(path.name for path in BUNDLED_CHECKPOINTS_DIRECTORY.iterdir()))
def test_saved_bundled_model_loads_with_auto_classes_and_card(name, tmp_path):
    model_classes = {"marsfm": kinemol.MarsFM, "cgschnet": kinemol.CGSchNet, "moljepa": kinemol.MolJEPAWorld}
    model = model_classes[name.split("-")[0]].from_pretrained(name)
    model.save_pretrained(tmp_path)
    loaded_model = AutoModel.from_pretrained(tmp_path)
    assert type(loaded_model) is type(model)
    assert type(AutoConfig.from_pretrained(tmp_path)) is type(model.config)
    assert all(map(torch.equal, loaded_model.state_dict().values(), model.state_dict().values(), strict=True))
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.library_name == "kinemol"
    assert "independent implementation" in card.text
