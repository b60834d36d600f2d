"""The training loop that every model shares. An objective supplies the loss, so the loop is model-independent."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from kinemol.configs.recipe import OptimiserSettings
from kinemol.training.distributed import DistributedContext
from kinemol.training.runner import TrainingRunner
from kinemol.utils.errors import InvalidParameterError

# Samples one batch with the generator, and yields its loss as additive terms. Only one term is in memory at a time.
type Objective = Callable[[np.random.Generator], Iterable[Tensor]]

_VALIDATIONS_PER_STAGE = 10
_VALIDATION_BATCH_COUNT = 16
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class TrainingStage:
    """One call of `train_model` within a run.

    Attributes:
        identifier: The stem of the stage's checkpoint file. Stopped runs resume by it, so it must never change.
        label: The text for progress bars, tracker metrics and notes.
    """

    identifier: str
    label: str


_DEFAULT_STAGE = TrainingStage("training", "Training")


@runtime_checkable
class StatefulObjective(Protocol):
    """An objective with state that changes during training, identically in every process."""

    def prepare_step(self, step: int, rng: np.random.Generator) -> None:
        """Update the state before the zero-based `step`. `rng` has the same seed in every process."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state for a checkpoint."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `state_dict` returned."""


@contextmanager
def fork_torch_seed(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator with `seed` for weight initialisation, and restore the caller's state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _build_optimiser(model: nn.Module, settings: OptimiserSettings) -> torch.optim.Optimizer:
    """Return AdamW with weight decay on matrices only."""
    matrices = [parameter for parameter in model.parameters() if parameter.ndim == 2]
    non_matrices = [parameter for parameter in model.parameters() if parameter.ndim != 2]
    parameter_groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": settings.weight_decay},
        {"params": non_matrices, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(parameter_groups, lr=settings.learning_rate, fused=True)


def _build_lr_scheduler(optimiser: torch.optim.Optimizer, settings: OptimiserSettings) -> lr_scheduler.LRScheduler:
    if settings.schedule == "one-cycle":
        # Rises from 1/25 of the peak during a tenth of the steps, and then falls to 1/10,000 of the peak.
        return lr_scheduler.OneCycleLR(
            optimiser,
            settings.learning_rate,
            max(settings.steps, 20),
            pct_start=0.1,
            final_div_factor=400,
            cycle_momentum=False,
        )

    def compute_cosine_factor(step: int) -> float:
        return min(1, (step + 1) / settings.warmup_steps) * (1 + math.cos(math.pi * step / settings.steps)) / 2

    return lr_scheduler.LambdaLR(
        optimiser, compute_cosine_factor if settings.schedule == "cosine" else lambda step: 1.0
    )


def _iterate_loss_terms(
    objective: Objective, rng: np.random.Generator, distributed: DistributedContext
) -> Iterator[Tensor]:
    """Yield the loss terms of one batch. Only their forward passes run in mixed precision."""
    terms = iter(objective(rng))
    while True:
        with distributed.autocast():
            loss = next(terms, None)
        if loss is None:
            return
        yield loss


def _accumulate_gradients(
    model: nn.Module, objective: Objective, batch_count: int, seed: int, step: int, distributed: DistributedContext
) -> float:
    """Compute the gradient of one step's mean loss, and return that loss.

    A batch depends on its index, and not on the process that computes it.
    """
    model.zero_grad()
    mean_loss = 0.0
    for batch_index in range(distributed.rank, batch_count, distributed.process_count):
        for loss in _iterate_loss_terms(objective, np.random.default_rng([seed, step, batch_index]), distributed):
            (loss / batch_count).backward()
            mean_loss += loss.item() / batch_count
    return distributed.all_reduce_gradients(model, mean_loss)


def _compute_validation_loss(objective: Objective, distributed: DistributedContext) -> float:
    """Return the mean loss over a fixed set of batches."""
    total_loss = sum(
        loss.item()
        for batch_index in range(_VALIDATION_BATCH_COUNT)
        for loss in _iterate_loss_terms(objective, np.random.default_rng(batch_index), distributed)
    )
    return round(total_loss / _VALIDATION_BATCH_COUNT, 5)


def _resume_stage(runner: TrainingRunner, stage: TrainingStage, components: dict[str, Any]) -> list[float]:
    """Load the checkpoint of `stage` into `components` if there is one, and return the completed steps' losses."""
    state = None if runner.checkpoints is None else runner.checkpoints.load_state(stage.identifier)
    if state is None:
        return []
    for name, component in components.items():
        component.load_state_dict(state[name])
    runner.validation_losses = state["validation_losses"]
    runner.resume_notes.append(f"Resumed the stage '{stage.label}' after step {len(state['losses'])}.")
    return state["losses"]


def train_model(
    model: nn.Module,
    objective: Objective,
    settings: OptimiserSettings,
    seed: int,
    runner: TrainingRunner | None = None,
    stage: TrainingStage = _DEFAULT_STAGE,
    validation: Objective | None = None,
) -> list[float]:
    """Train `model` in place, and leave it in evaluation mode with the moving average of its weights.

    A step's batches depend only on `seed` and the step, so a checkpoint needs no data loader state.

    Args:
        model: The module whose parameters are optimised.
        objective: The training loss.
        settings: The step count, learning rate schedule, weight decay and averaging.
        seed: The seed of the batches.
        runner: The run's progress bars, processes and checkpoints.
        stage: The identifier and label of this stage of the run.
        validation: A loss that is evaluated ten times and appended to `runner.validation_losses`.

    Returns:
        The loss of each step.

    Raises:
        InvalidParameterError: If the loss becomes infinite or NaN.
        OutputConflictError: If the stage's checkpoint is damaged or belongs to another run.
    """
    runner = runner or TrainingRunner()
    distributed = runner.distributed
    checkpoints = runner.checkpoints
    optimiser = _build_optimiser(model, settings)
    scheduler = _build_lr_scheduler(optimiser, settings)
    # The cap lets the average of a short run decay away from the initial weights.
    ema_decay = min(settings.ema_decay, max(0, 1 - 10 / settings.steps))
    ema_model = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(ema_decay))
    components: dict[str, Any] = {"model": model, "optimiser": optimiser, "schedule": scheduler, "average": ema_model}
    if isinstance(objective, StatefulObjective):
        components["objective"] = objective
    losses = _resume_stage(runner, stage, components)
    batch_count = math.ceil(settings.batches_per_step / distributed.process_count) * distributed.process_count
    validation_interval = math.ceil(settings.steps / _VALIDATIONS_PER_STAGE)

    model.train()
    with runner.progress(stage.label, settings.steps) as advance_progress:
        advance_progress(len(losses))
        for step in range(len(losses), settings.steps):
            step_number = step + 1
            if isinstance(objective, StatefulObjective):
                objective.prepare_step(step, np.random.default_rng([seed, step, 0, 1]))
            loss = _accumulate_gradients(model, objective, batch_count, seed, step, distributed)
            if not math.isfinite(loss):
                raise InvalidParameterError(
                    f"Training diverged at step {step_number}: the loss is {loss}.",
                    f"Lower the recipe's learning_rate, which is {settings.learning_rate:g}.",
                    parameter="recipe",
                )
            losses.append(loss)
            nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM, foreach=True)
            optimiser.step()
            scheduler.step()
            ema_model.update_parameters(model)

            metrics = {"loss": loss, "learning rate": float(scheduler.get_last_lr()[0])}
            if validation is not None and step_number % validation_interval == 0:
                metrics["validation loss"] = _compute_validation_loss(validation, distributed)
                runner.validation_losses.append((step_number, metrics["validation loss"]))
            distributed.log_metrics({f"{stage.label}/{name}": value for name, value in metrics.items()}, step_number)
            if checkpoints is not None and (checkpoints.is_save_due or step_number == settings.steps):
                state = {name: component.state_dict() for name, component in components.items()}
                history = {"losses": losses, "validation_losses": runner.validation_losses}
                checkpoints.save_state(stage.identifier, state | history)
            advance_progress(1)
    model.load_state_dict(ema_model.module.state_dict())
    model.eval()
    return losses
