"""The cache of downloaded PDB entries, against a local mock server."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import gemmi
import pytest

from kinemol.io.structure_reader import read_structure
from kinemol.utils.errors import KinemolError

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:200] + bytes(50) + content[250:],
    "wrong_checksum": lambda content: content[:-8] + bytes(4) + content[-4:],
    "error_page": lambda content: b"<html>Service unavailable</html>",
    "gzipped_error_page": lambda content: gzip.compress(b"<html>Service unavailable</html>"),
}


class EntryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        if self.path != "/5awl.cif.gz":
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.content)


@pytest.fixture
def server(chignolin_path, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), EntryHandler) as server:
        server.content = gzip.compress(
            gemmi.read_structure(str(chignolin_path)).make_mmcif_document().as_string().encode()
        )
        server.request_count = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("KINEMOL_PDB_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        yield server
        server.shutdown()


def test_entry_is_fetched_once_regardless_of_case(server):
    assert read_structure("5AWL").sequence == "YYDPETGTWY"
    assert read_structure("5awl").sequence == "YYDPETGTWY"
    assert server.request_count == 1


def test_unknown_entry_raises_error(server):
    with pytest.raises(KinemolError, match="could not be fetched"):
        read_structure("9zzz")


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_cached_entry_is_fetched_again_once(server, tmp_path, corrupt):
    read_structure("5awl")
    (path,) = tmp_path.rglob("5awl.cif.gz")
    path.write_bytes(corrupt(server.content))
    assert [read_structure("5awl").sequence for _ in range(2)] == ["YYDPETGTWY"] * 2
    assert server.request_count == 2
    assert path.read_bytes() == server.content


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_response_is_not_cached(server, tmp_path, corrupt):
    server.content = corrupt(server.content)
    with pytest.raises(KinemolError, match="did not return a complete gzipped mmCIF file"):
        read_structure("5awl")
    assert not list(tmp_path.rglob("5awl*"))


def test_entry_is_read_without_writable_cache(server, tmp_path):
    (tmp_path / "kinemol").write_text("")  # a file, so that not even root can create the cache directory
    assert read_structure("5awl").sequence == "YYDPETGTWY"
