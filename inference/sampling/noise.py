"""Random numbers from one generator for each frame."""

from collections.abc import Sequence

import numpy as np

from kinemol.utils.arrays import Array

type Generators = Sequence[np.random.Generator]


def create_generators(seed: int, first_index: int, count: int) -> list[np.random.Generator]:
    """Return `count` generators, seeded with `seed` and the indices from `first_index` on."""
    return [np.random.default_rng([seed, index]) for index in range(first_index, first_index + count)]


def draw_normal_noise(generators: Generators, *shape: int) -> Array:
    """Return (generators, *shape) standard normal float32 numbers, each row from its own generator."""
    noise = np.empty((len(generators), *shape), dtype=np.float32)
    for generator, row in zip(generators, noise, strict=True):
        generator.standard_normal(dtype=np.float32, out=row)
    return noise
