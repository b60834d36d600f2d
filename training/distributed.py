"""Multi-process training, mixed precision and experiment trackers, through accelerate."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kinemol.utils.errors import InvalidParameterError, KinemolError


class DistributedContext:
    """The processes, precision and trackers of a run.

    Args:
        accelerator: An `accelerate.Accelerator`, or None for one process in full precision without trackers.
    """

    def __init__(self, accelerator: Any = None) -> None:
        self._accelerator = accelerator
        self._last_logged_step = 0
        self.rank: int = 0 if accelerator is None else accelerator.process_index
        self.process_count: int = 1 if accelerator is None else accelerator.num_processes
        self.is_main_process = self.rank == 0

    def select_device(self, requested_device: torch.device) -> torch.device:
        """Return `requested_device` in a single process, and otherwise the device assigned to this process."""
        return requested_device if self.process_count == 1 else self._accelerator.device

    def autocast(self) -> AbstractContextManager[Any]:
        """Return the mixed-precision context for forward passes."""
        return nullcontext() if self._accelerator is None else self._accelerator.autocast()

    def main_process_first(self) -> AbstractContextManager[Any]:
        """Return a context that the main process completes first, so that the others read its cached results."""
        return nullcontext() if self._accelerator is None else self._accelerator.main_process_first()

    def wait_for_all_processes(self) -> None:
        """Block until every process has made this call."""
        if self._accelerator is not None:
            self._accelerator.wait_for_everyone()

    def all_reduce_gradients(self, model: nn.Module, loss: float) -> float:
        """Sum the gradients of `model` over the processes in place, and return the sum of `loss`.

        A parameter that has no gradient in any process keeps having none.
        """
        if self.process_count == 1:
            return loss
        parameters = list(model.parameters())
        gradients = [torch.zeros_like(value) if value.grad is None else value.grad for value in parameters]
        has_gradient = [parameter.grad is not None for parameter in parameters]
        parts = [*map(torch.ravel, gradients), parameters[0].new_tensor(has_gradient), parameters[0].new_tensor([loss])]
        total = self._accelerator.reduce(torch.cat(parts), "sum")
        *gradient_sums, use_counts, loss_sum = total.split([len(part) for part in parts])
        for parameter, gradient_sum, use_count in zip(parameters, gradient_sums, use_counts.tolist(), strict=True):
            parameter.grad = gradient_sum.view_as(parameter) if use_count else None
        return loss_sum.item()

    @contextmanager
    def open_trackers(self, run_config: dict[str, Any]) -> Iterator[None]:
        """Start the trackers with the hyperparameters `run_config`, and finish them on exit."""
        if self._accelerator is None:
            yield
            return
        self._accelerator.init_trackers("kinemol", run_config)
        try:
            yield
        finally:
            for tracker in self._accelerator.trackers:
                tracker.finish()

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        """Send `metrics` to the trackers.

        Some trackers drop a `step` that does not increase, so a later stage continues the count of the previous one.
        """
        self._last_logged_step = max(self._last_logged_step + 1, step)
        if self._accelerator is not None:
            self._accelerator.log(metrics, self._last_logged_step)


def create_distributed_context(
    device: torch.device, tracker_names: Sequence[str], log_directory: Path
) -> DistributedContext:
    """Start accelerate if a launcher or a tracker requires it.

    Other runs do not start it, because it fixes one device and one precision for the lifetime of the process.

    Args:
        device: The requested device.
        tracker_names: Lower-case names of accelerate's trackers.
        log_directory: The directory for the trackers' files.

    Raises:
        InvalidParameterError: If a tracker is not installed.
        KinemolError: If the launcher's mixed precision is not supported.
    """
    if not tracker_names and not {"WORLD_SIZE", "ACCELERATE_MIXED_PRECISION"} & os.environ.keys():
        return DistributedContext()
    from accelerate import Accelerator
    from accelerate.tracking import get_available_trackers

    installed_names = [str(name) for name in get_available_trackers()]
    for name in tracker_names:
        if name not in installed_names:
            alternative = f", or set $log_with to one of {', '.join(installed_names)}" if installed_names else ""
            raise InvalidParameterError(
                f"The tracker {name} is not installed.",
                f"Install it (tensorboard, wandb, mlflow and others work){alternative}.",
                parameter="log_with",
            )
    accelerator = Accelerator(cpu=device.type == "cpu", log_with=list(tracker_names) or None, project_dir=log_directory)
    if accelerator.mixed_precision not in ("no", "bf16"):
        raise KinemolError(
            f"The mixed precision {accelerator.mixed_precision} lacks the range of float32, which the losses need.",
            "Set accelerate's mixed_precision to bf16 or no.",
        )
    return DistributedContext(accelerator)
