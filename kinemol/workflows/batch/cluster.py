"""Running a batch's tasks with dask, on a local cluster or on the user's."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.garbage_collection import configure_garbage_collector
from kinemol.utils.parallel import get_usable_core_count
from kinemol.utils.validation import validate_integer
from kinemol.workflows.batch.worker import BatchPlan, BatchTask, run_item, validate_worker_model

_MAX_SUBMITTED_TASK_COUNT = 2000  # bounds the scheduler's memory
_MAX_WORKER_COUNT = 4096
_WORKER_MEMORY_BYTES = 1 << 30
_CONNECTION_TIMEOUT_SECONDS = 15


@contextmanager
def connect_to_cluster(scheduler: Any, workers: int | None, plan: BatchPlan, task_count: int) -> Iterator[Any]:
    """Yield a dask client.

    Args:
        scheduler: A client, a cluster, a scheduler's address, or None to start a local cluster.
        workers: The size of the local cluster. The default is as many as the cores and the memory allow.
        plan: The batch, whose thread count each local worker uses.
        task_count: The number of tasks, which limits the size of the local cluster.

    Raises:
        InvalidParameterError: If `scheduler` is unreachable.
    """
    from distributed import Client

    if isinstance(scheduler, Client):
        yield scheduler
        return
    with ExitStack() as stack:
        is_local = scheduler is None
        if is_local:
            worker_count = min(task_count, _resolve_worker_count(workers, plan.thread_count))
            scheduler = stack.enter_context(_start_local_cluster(worker_count, plan.thread_count))
        try:
            client = stack.enter_context(Client(scheduler, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InvalidParameterError(
                f"Cannot reach a scheduler at {scheduler}: {error}", parameter="scheduler"
            ) from error
        if is_local:
            client.run(configure_garbage_collector)
        yield client


def _resolve_worker_count(workers: int | None, thread_count: int) -> int:
    from distributed.system import MEMORY_LIMIT

    if workers is not None:
        return validate_integer("workers", workers, 1, _MAX_WORKER_COUNT)
    return max(1, min(get_usable_core_count() // thread_count, MEMORY_LIMIT // _WORKER_MEMORY_BYTES))


@contextmanager
def _start_local_cluster(worker_count: int, thread_count: int) -> Iterator[Any]:
    import dask
    from distributed import LocalCluster

    environment: dict[str, int | None] = {f"{name}_NUM_THREADS": thread_count for name in ("OMP", "MKL", "OPENBLAS")}
    environment["MALLOC_TRIM_THRESHOLD_"] = None  # dask's default makes glibc release memory after every array
    config: dict[str, Any] = {
        f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in environment.items()
    }
    config["distributed.worker.profile.enabled"] = False
    with (
        dask.config.set(config),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            security=True,  # without TLS, any user of this machine could run code on the workers
        ) as cluster,
    ):
        yield cluster


def iterate_item_results(client: Any, plan: BatchPlan, tasks: list[BatchTask]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Run `tasks` of `plan` through `client`, and yield each one's name and `run_item` result as it completes.

    dask reassigns the tasks of a dead worker, and fails a task during which several workers died.

    Raises:
        KinemolError: If the model cannot be loaded, or the connection to the scheduler is lost.
    """
    from distributed import KilledWorker, as_completed

    client.run(validate_worker_model, plan)
    pending_tasks = iter(tasks)
    names_by_future_key = {}
    futures = as_completed(loop=client.loop)

    def submit_tasks(count: int) -> None:
        for task in islice(pending_tasks, count):
            future = client.submit(run_item, plan, task, pure=False)
            names_by_future_key[future.key] = task.name
            futures.add(future)

    submit_tasks(_MAX_SUBMITTED_TASK_COUNT)
    for future in futures:
        try:
            record = future.result()
        except KilledWorker:
            record = {"error": "Its worker died each time, probably for lack of memory."}
        except CancelledError:
            raise KinemolError(
                "The scheduler was lost.", "Finished items are kept: run the same command to resume."
            ) from None
        yield names_by_future_key.pop(future.key), record
        future.release()
        submit_tasks(1)
