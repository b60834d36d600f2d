"""The CPU quota of a container. joblib and dask can read it too, but importing either slows every command's start."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def read_cpu_quota() -> int | None:
    """Return the lowest quota of this process's cgroup and its ancestors in CPUs, rounded up, or None if unlimited."""
    quotas = []
    for directory, file_names in _iterate_cgroups():
        with suppress(OSError, ValueError):  # no such controller, or the quota is "max"
            text = " ".join((directory / file_name).read_text(encoding="ascii") for file_name in file_names)
            quota_us, period_us = map(int, text.split())
            if quota_us > 0 and period_us > 0:
                quotas.append(math.ceil(quota_us / period_us))
    return min(quotas, default=None)


def _iterate_cgroups() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield each cgroup directory that can limit this process, and the names of its quota and period files."""
    try:
        lines = os.fsdecode(CGROUP_MEMBERSHIP_FILE.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, cgroup_path = line.split(":", 2)
        relative_path = Path(cgroup_path.lstrip("/"))
        for ancestor in (relative_path, *relative_path.parents):
            if not controllers:  # cgroup v2
                yield CGROUP_ROOT / ancestor, ("cpu.max",)
            elif "cpu" in controllers.split(","):
                yield CGROUP_ROOT / controllers / ancestor, ("cpu.cfs_quota_us", "cpu.cfs_period_us")
