"""Integrating dx/dt = velocity(t, x) from t = 0 to 1."""

from collections import deque
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torchdiffeq import odeint

type VelocityFunction = Callable[[float, Tensor], Tensor]


def integrate_ode(
    compute_velocity: VelocityFunction, state: Tensor, solver: str, step_count: int, rtol: float = 1e-3
) -> Tensor:
    """Return the state at time 1.

    Args:
        compute_velocity: Maps a time and a state to the state's derivative.
        state: The state at time 0.
        solver: "adams", or a method of torchdiffeq.
        step_count: For the fixed-step solvers.
        rtol: The relative tolerance of "dopri5".
    """
    if solver == "adams":
        return _integrate_adams(compute_velocity, state, step_count)
    times = torch.linspace(0, 1, 2 if solver == "dopri5" else step_count + 1, device=state.device)
    path = odeint(lambda time, x: compute_velocity(float(time), x), state, times, method=solver, rtol=rtol, atol=1e-6)
    return path[-1]


def _integrate_adams(compute_velocity: VelocityFunction, state: Tensor, step_count: int) -> Tensor:
    """A predictor-corrector with one evaluation a step, on steps that shorten towards t = 1, where paths bend most.

    torchdiffeq's Adams methods assume equal steps, and begin with Runge-Kutta steps of four evaluations.
    """
    times = (1 - np.linspace(1, 0, step_count + 1) ** 1.2).tolist()
    history = deque([(0.0, compute_velocity(0.0, state))], maxlen=4)
    for start_time, end_time in pairwise(times[:-1]):
        predicted_state = _take_adams_step(state, start_time, end_time, list(history)[-3:])
        history.append((end_time, compute_velocity(end_time, predicted_state)))
        state = _take_adams_step(state, start_time, end_time, list(history))
    return _take_adams_step(state, times[-2], 1.0, list(history)[-3:])


def _take_adams_step(state: Tensor, start_time: float, end_time: float, history: list[tuple[float, Tensor]]) -> Tensor:
    """Add to `state` the integral of the polynomial through the (time, velocity) pairs of `history`."""
    step_size = end_time - start_time
    powers = np.arange(len(history))
    nodes = np.array([(time - start_time) / step_size for time, _ in history])
    weights = step_size * np.linalg.solve(nodes ** powers[:, None], 1 / (powers + 1))
    return sum((weight * velocity for weight, (_, velocity) in zip(weights.tolist(), history, strict=True)), state)
