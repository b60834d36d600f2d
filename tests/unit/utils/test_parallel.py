"""CPU quotas, read from fake cgroup files, and forking after multithreaded work."""

import json
import os
import subprocess
import sys

import pytest
from support.processes import build_subprocess_environment

from kinemol.utils import cpu_quota, parallel

requires_two_cores = pytest.mark.skipif(parallel.get_usable_core_count() < 2, reason="needs two cores")
V1_DIRECTORY = "cpu,cpuacct"


def write_cgroup_files(root, membership, contents):
    for name, text in {"membership": membership, **contents}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def run_python(code, **variables):
    inherited = {
        name: value for name, value in build_subprocess_environment().items() if not name.endswith("_NUM_THREADS")
    }
    return subprocess.check_output([sys.executable, "-c", code], env=inherited | variables, text=True)


@pytest.mark.parametrize(
    ("membership", "contents", "expected"),
    [
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {}, None),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "800000 100000"}, 3),
        (
            f"4:memory:/docker/1\n2:{V1_DIRECTORY}:/docker/1",
            {f"{V1_DIRECTORY}/cpu.cfs_quota_us": 250000, f"{V1_DIRECTORY}/cpu.cfs_period_us": 50000},
            5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None),
    ],
)
def test_usable_cores_respect_cgroup_quota(tmp_path, monkeypatch, membership, contents, expected):
    write_cgroup_files(tmp_path, membership, contents)
    monkeypatch.setattr(cpu_quota, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_quota, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cpu_quota.read_cpu_quota() == expected
    assert parallel.get_usable_core_count() == (expected or 64)


@pytest.mark.slow
@requires_two_cores
@pytest.mark.parametrize(
    ("preamble", "variables", "expected"),
    [
        ("", {}, {"kinemol": 1, "torch": 1, "blas": [1]}),
        ("import numpy, torch", {}, {"kinemol": 1, "torch": 1, "blas": [1]}),
        ("import numpy", {"OMP_NUM_THREADS": "2"}, {"blas": [2]}),
        ("import numpy", {"OPENBLAS_NUM_THREADS": "2"}, {"kinemol": 1, "torch": 1, "blas": [2]}),
    ],
)
def test_quota_limits_threads_unless_user_sets_count(tmp_path, preamble, variables, expected):
    write_cgroup_files(tmp_path, "0::/", {"cpu.max": "100000 100000"})
    code = f"""
{preamble}
import json, pathlib
from kinemol.utils import cpu_quota
cpu_quota.CGROUP_ROOT = pathlib.Path({str(tmp_path)!r})
cpu_quota.CGROUP_MEMBERSHIP_FILE = cpu_quota.CGROUP_ROOT / "membership"
from kinemol.utils.parallel import get_thread_count
import scipy.linalg, threadpoolctl, torch
blas_counts = {{pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}}
print(json.dumps({{"kinemol": get_thread_count(), "torch": torch.get_num_threads(), "blas": sorted(blas_counts)}}))
"""
    counts = json.loads(run_python(code, **variables))
    assert {name: counts[name] for name in expected} == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forking is unsafe elsewhere")
def test_forked_child_samples_after_parent_used_two_threads(chignolin_path):
    code = f"""
import multiprocessing, numpy, torch, kinemol
torch.set_num_threads(2)

def sample_coordinates():
    torch.ones(1 << 20).exp().sum()  # large enough for a parallel region
    return kinemol.sample({str(chignolin_path)!r}, 4, progress=False).xyz, torch.get_num_threads()

expected, _ = sample_coordinates()
with multiprocessing.get_context("fork").Pool(1) as pool:
    xyz, child_thread_count = pool.apply_async(sample_coordinates).get(timeout=120)
print(numpy.array_equal(xyz, expected), child_thread_count, numpy.array_equal(sample_coordinates()[0], expected))
"""
    assert run_python(code).split() == ["True", "2", "True"]


def test_quota_applies_before_structure_reader_loads_numpy():
    code = "import sys, kinemol.io; print('kinemol.utils.parallel' in sys.modules, 'numpy' in sys.modules)"
    assert run_python(code).split() == ["True", "False"]
