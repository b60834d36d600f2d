"""The disk cache of compiled kernels, with a small package whose kernel depends on other files."""

import importlib
import os
import subprocess
import sys
import tempfile

import numba
import numpy as np
import pytest
from llvmlite import binding
from support.processes import build_subprocess_environment

from kinemol.kernels import cache

SOURCES = {
    "__init__.py": "",
    "constants.py": "import numpy as np\nOFFSET = 1\nTABLE = np.array([0, 10])\nUNUSED = 0\n",
    "records.py": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    first: int\n    second: int\n",
    "leaf.py": "from kinemol.kernels.jit import jit_inner\n@jit_inner\ndef scale(x):\n    return 2 * x\n",
    "entry.py": """
from kinemol.kernels.jit import jit_inner, jit_kernel
from toy_kernels import constants
from toy_kernels.constants import OFFSET
from toy_kernels.leaf import scale

@jit_kernel
def compute(x):
    return call_leaf(x) + OFFSET + constants.TABLE[1]

@jit_inner
def call_leaf(x):
    return scale(x)

@jit_kernel
def get_first(pair):
    return pair.first
""",
}


def unload_package():
    for name in [name for name in sys.modules if name.startswith("toy_kernels")]:
        del sys.modules[name]
    cache.hash_source_file.cache_clear()
    importlib.invalidate_caches()


def import_entry():
    unload_package()
    return importlib.import_module("toy_kernels.entry")


def run_kernel():
    """Import the package anew, and return the result of `compute(100)` and whether it came from the cache."""
    compute = import_entry().compute
    return compute(100), bool(compute.stats.cache_hits)


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def block_directory(path):
    """Put a file at `path`, so that not even root can create a directory there."""
    path.write_text("")


@pytest.fixture
def package(tmp_path, monkeypatch):
    directory = tmp_path / os.fsdecode("josé".encode() + b"\xff" * (sys.platform == "linux")) / "toy_kernels"
    directory.mkdir(parents=True)
    for filename, source in SOURCES.items():
        (directory / filename).write_text(source)
    (tmp_path / "tmp").mkdir()
    monkeypatch.syspath_prepend(directory.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    numba.config.reload_config()
    yield directory
    unload_package()
    monkeypatch.undo()
    numba.config.reload_config()


@pytest.mark.parametrize(
    ("filename", "old", "new", "expected"),
    [
        ("leaf.py", "2 * x", "3 * x", 311),
        ("constants.py", "OFFSET = 1", "OFFSET = 5", 215),
        ("constants.py", "[0, 10]", "[0, 20]", 221),
        ("entry.py", "scale(x)", "scale(-x)", -189),
    ],
)
def test_changed_dependency_recompiles_kernel(package, filename, old, new, expected):
    assert run_kernel() == (211, False)
    replace_in_file(package / filename, old, new)
    assert [run_kernel(), run_kernel()] == [(expected, False), (expected, True)]
    assert len(list(package.rglob("*.kernel"))) == 1


def test_unrelated_change_keeps_entry(package):
    run_kernel()
    replace_in_file(package / "constants.py", "UNUSED = 0", "UNUSED = 1")
    assert run_kernel() == (211, True)


def test_upgrade_between_import_and_first_call_leaves_no_stale_entry(package):
    entry = import_entry()
    replace_in_file(package / "leaf.py", "2 * x", "3 * x")
    assert entry.compute(100) == 211
    assert run_kernel() == (311, False)


def test_reordered_named_tuple_recompiles_kernel(package):
    for _ in range(2):
        entry = import_entry()
        pair = importlib.import_module("toy_kernels.records").Pair(first=1, second=2)
        assert entry.get_first(pair) == 1
        replace_in_file(package / "records.py", "first: int\n    second: int", "second: int\n    first: int")


@pytest.mark.parametrize("damage", ["empty", "truncated", "zeroed", "flipped_bit"])
def test_corrupt_entry_is_recompiled_and_replaced(package, damage):
    run_kernel()
    (path,) = package.rglob("*.kernel")
    content = path.read_bytes()
    middle = len(content) // 2
    damaged_contents = {
        "empty": b"",
        "truncated": content[:middle],
        "zeroed": content[:1000] + bytes(middle) + content[1000 + middle :],
        "flipped_bit": content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :],
    }
    path.write_bytes(damaged_contents[damage])
    assert [run_kernel(), run_kernel()] == [(211, False), (211, True)]


def test_signatures_have_separate_entries(package):
    for expected_hit_count in (0, 2):
        compute = import_entry().compute
        assert (compute(1), compute(np.float64(0.25))) == (13, 11.5)
        assert len(compute.stats.cache_hits) == expected_hit_count


def test_lane_counts_have_separate_entries(package, monkeypatch):
    features = binding.get_host_cpu_features()
    run_kernel()
    with monkeypatch.context() as patch:
        patch.setattr("kinemol.kernels.jit.select_lane_count", lambda: 8 if features.get("avx512f") else 16)
        assert run_kernel() == (211, False)
    assert run_kernel() == (211, True)


@pytest.mark.slow
def test_entries_are_shared_between_processes_with_same_cpu_target(package):
    def count_cache_hits(**variables):
        code = "from toy_kernels.entry import compute; assert compute(100) == 211; print(len(compute.stats.cache_hits))"
        command = [sys.executable, "-c", f"import sys; sys.path.append({str(package.parent)!r}); {code}"]
        return int(subprocess.check_output(command, env=build_subprocess_environment(**variables)))

    assert count_cache_hits(PYTHONHASHSEED="1") == 0
    assert count_cache_hits(NUMBA_CPU_NAME="generic") == 0
    assert count_cache_hits(PYTHONHASHSEED="2") == 1


@pytest.mark.parametrize(("blocked_count", "expected_directory"), [(1, "home"), (2, "tmp")])
def test_read_only_installation_uses_next_directory(package, tmp_path, blocked_count, expected_directory):
    for path in [package / "__pycache__", tmp_path / "home"][:blocked_count]:
        block_directory(path)
    assert [run_kernel(), run_kernel()] == [(211, False), (211, True)]
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.kernel")] == [expected_directory]


def test_kernel_runs_without_private_writable_directory(package, tmp_path):
    block_directory(package / "__pycache__")
    block_directory(tmp_path / "home")
    run_kernel()
    (entry_path,) = tmp_path.rglob("*.kernel")
    entry_path.parent.chmod(0o777)
    assert [run_kernel(), run_kernel()] == [(211, False), (211, False)]


def test_numba_cache_dir_overrides_default_directories(package, tmp_path, monkeypatch):
    run_kernel()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "configured"))
    numba.config.reload_config()
    assert [run_kernel(), run_kernel()] == [(211, False), (211, True)]
    assert len(list((tmp_path / "configured").rglob("*.kernel"))) == 1
