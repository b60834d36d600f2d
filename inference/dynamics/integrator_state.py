"""The state that the integrators advance."""

from dataclasses import dataclass

import numpy as np

from kinemol.utils.arrays import Array


@dataclass
class IntegratorState:
    """Everything that a simulation needs to continue.

    Attributes:
        positions: (replicas, beads, 3) in Å.
        velocities: The same shape, in Å/ps.
        generators: One for each replica.
        step_counts: The number of stable steps that each replica has taken.
        is_stable: False once a replica has a broken bond or an energy that is not finite.
    """

    positions: Array
    velocities: Array
    generators: list[np.random.Generator]
    step_counts: Array
    is_stable: Array
