"""Thread counts and thread pools. Importing this module applies the CPU quota and makes forking safe."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from kinemol.utils.cpu_quota import read_cpu_quota

_MAX_BLAS_THREADS = 64  # of the OpenBLAS in NumPy's and SciPy's wheels
_OMP_PAUSE_SOFT = 1


def get_thread_count() -> int:
    """Return the number of threads for parallel work.

    If torch is loaded, this is its thread count, so that one setting controls all parallelism. Otherwise it is
    `OMP_NUM_THREADS`, or by default the number of usable cores.
    """
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    configured_count = os.environ.get("OMP_NUM_THREADS", "")
    if configured_count.isdecimal():
        return max(1, int(configured_count))
    return get_usable_core_count()


def get_usable_core_count() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup CPU quota allow."""
    return min(_count_affinity_cores(), read_cpu_quota() or sys.maxsize)


def _count_affinity_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def apply_cpu_quota() -> None:
    """Limit the default thread counts of torch, OpenMP and BLAS to the cgroup CPU quota.

    Those libraries count the host's cores, and their threads then spend the quota spinning. A count that the user set,
    in an environment variable or by lowering it through the library, is kept.
    """
    quota = get_usable_core_count()
    core_count = _count_affinity_cores()
    if quota == core_count or os.environ.get("OMP_NUM_THREADS"):
        return
    os.environ["OMP_NUM_THREADS"] = str(quota)  # libraries that load later read it, after their own variables

    import psutil
    from threadpoolctl import ThreadpoolController

    # A library's default is the number of logical or physical cores, so a lower count is the user's.
    physical_core_count = psutil.cpu_count(logical=False) or core_count
    min_default_count = max(quota + 1, min(core_count, physical_core_count, _MAX_BLAS_THREADS))
    is_torch_loaded = "torch" in sys.modules
    torch_thread_count = get_thread_count()
    for library in ThreadpoolController().lib_controllers:
        is_configured = os.environ.get(f"{library.internal_api.upper()}_NUM_THREADS")
        if not is_configured and library.num_threads >= min_default_count:
            library.set_num_threads(quota)
    if is_torch_loaded:
        is_default = torch_thread_count >= min_default_count and not os.environ.get("MKL_NUM_THREADS")
        sys.modules["torch"].set_num_threads(quota if is_default else torch_thread_count)


def _release_openmp_threads() -> None:
    """Stop the calling thread's GNU OpenMP workers, which restart on demand.

    A forked child inherits the pool's state without its threads, and would wait for them for ever.
    """
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if hasattr(library.dynlib, "omp_pause_resource_all"):  # OpenMP 5.0
            library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each of `items` in order, computed on up to `get_thread_count()` threads.

    This is faster only if `function` releases the GIL, as the compiled kernels, Qhull and gudhi do.
    """
    thread_count = min(get_thread_count(), len(items))
    if thread_count <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, items))


def map_in_torch_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each of `items` in order, without gradients and with torch single-threaded in each worker.

    This suits inference with many small operations, which torch's intra-op parallelism does not accelerate.
    """
    import torch

    thread_count = get_thread_count()
    if thread_count == 1 or len(items) <= 1:
        return list(map(torch.no_grad()(function), items))

    def disable_intra_op_parallelism() -> None:
        torch.get_num_threads()  # a thread's first call initializes its count, which would undo the next line
        torch.set_num_threads(1)

    try:
        with ThreadPoolExecutor(thread_count, initializer=disable_intra_op_parallelism) as pool:
            return list(pool.map(torch.no_grad()(function), items))
    finally:
        torch.set_num_threads(thread_count)  # the workers also changed the initial count of new threads


apply_cpu_quota()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads)
