"""Sampling schemes: which conformation is the parent of each frame."""

import math
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kinemol.inference.sampling.frame_decoder import FrameChunk, FrameDecoder
from kinemol.inference.sampling.noise import Generators, create_generators
from kinemol.inference.sampling.proposals import Proposal, TransitionProposal
from kinemol.utils.arrays import Array


class SamplingScheme(Protocol):
    """An order in which frames are drawn."""

    def iterate_chunks(self, frame_count: int, seed: int) -> Iterator[FrameChunk]:
        """Yield `frame_count` frames, which `seed` determines."""

    def count_input_children(self, frame_count: int) -> int:
        """Return how many of `frame_count` frames, the first ones, lie one step from the input."""


def _sample_children(
    proposal: TransitionProposal, decoder: FrameDecoder, parent_atoms: Array, generators: Generators
) -> FrameChunk:
    proposed = proposal.sample_from_parents(decoder.structure.to_atom14(parent_atoms), generators)
    return decoder.decode_states(proposed, generators)


@dataclass(frozen=True)
class IndependentScheme:
    """Every frame is a child of the input. Frame i draws from (seed, i)."""

    proposal: Proposal
    decoder: FrameDecoder
    chunk_size: int

    def count_input_children(self, frame_count: int) -> int:
        """Return `frame_count`."""
        return frame_count

    def iterate_chunks(self, frame_count: int, seed: int) -> Iterator[FrameChunk]:
        """Yield `frame_count` frames, which `seed` determines."""
        for first_index in range(0, frame_count, self.chunk_size):
            generators = create_generators(seed, first_index, min(self.chunk_size, frame_count - first_index))
            yield self.decoder.decode_states(self.proposal.sample_from_input(generators), generators)


def count_children_per_parent(frame_count: int, parent_fraction: float) -> Array:
    """Return the child count of each parent, if `parent_fraction` of `frame_count` frames are parents."""
    parent_count = math.ceil(frame_count * parent_fraction - 1e-9)
    return np.bincount(np.arange(frame_count - parent_count) % parent_count, minlength=parent_count)


@dataclass(frozen=True)
class TreeScheme:
    """First the children of the input, and then their children, parent by parent. Frame i draws from (seed, i)."""

    proposal: TransitionProposal
    decoder: FrameDecoder
    batch_size: int
    parent_fraction: float

    def count_input_children(self, frame_count: int) -> int:
        """Return how many of `frame_count` frames are parents."""
        return len(count_children_per_parent(frame_count, self.parent_fraction))

    def iterate_chunks(self, frame_count: int, seed: int) -> Iterator[FrameChunk]:
        """Yield `frame_count` frames, which `seed` determines. The parents wait in a temporary file."""
        child_counts = count_children_per_parent(frame_count, self.parent_fraction)
        atom_shape = self.decoder.structure.atoms_angstrom.shape
        bytes_per_frame = math.prod(atom_shape) * np.dtype(np.float32).itemsize
        first_generation = IndependentScheme(self.proposal, self.decoder, self.batch_size)
        with tempfile.TemporaryFile() as parent_file:
            for chunk in first_generation.iterate_chunks(len(child_counts), seed):
                if child_counts.any():
                    parent_file.write(chunk.atoms.tobytes())
                yield chunk
            parent_file.seek(0)
            next_index = len(child_counts)
            for child_count in np.unique(child_counts[child_counts > 0])[::-1].tolist():
                group_size = int((child_counts == child_count).sum())
                parents_per_batch = max(1, self.batch_size // child_count)
                for first_parent in range(0, group_size, parents_per_batch):
                    parent_count = min(parents_per_batch, group_size - first_parent)
                    parent_atoms = np.frombuffer(parent_file.read(parent_count * bytes_per_frame), np.float32)
                    generators = create_generators(seed, next_index, parent_count * child_count)
                    next_index += len(generators)
                    yield _sample_children(
                        self.proposal, self.decoder, parent_atoms.reshape(-1, *atom_shape), generators
                    )


@dataclass(frozen=True)
class ChainScheme:
    """Consecutive Markov chains from the input, each from its step `burn_in` on. Chain c draws from (seed, c)."""

    proposal: TransitionProposal
    decoder: FrameDecoder
    batch_size: int
    burn_in: int
    frames_per_chain: int

    def count_input_children(self, frame_count: int) -> int:
        """Return 0: the burn-in is discarded."""
        return 0

    def iterate_chunks(self, frame_count: int, seed: int) -> Iterator[FrameChunk]:
        """Yield `frame_count` frames, which `seed` determines."""
        max_chunk_size = self.batch_size * self.frames_per_chain
        for first_index in range(0, frame_count, max_chunk_size):
            chunk_size = min(frame_count - first_index, max_chunk_size)
            chain_count = math.ceil(chunk_size / self.frames_per_chain)
            generators = create_generators(seed, first_index // self.frames_per_chain, chain_count)
            kept_step_count = min(chunk_size, self.frames_per_chain)
            first_step = self.decoder.decode_states(self.proposal.sample_from_input(generators), generators)
            steps = deque([first_step], maxlen=kept_step_count)
            for _ in range(self.burn_in + kept_step_count - 2):
                steps.append(_sample_children(self.proposal, self.decoder, steps[-1].atoms, generators))
            atoms = np.stack([step.atoms for step in steps], axis=1)
            is_valid = np.stack([step.is_valid for step in steps], axis=1)
            yield FrameChunk(atoms.reshape(-1, *atoms.shape[2:])[:chunk_size], is_valid.ravel()[:chunk_size])
