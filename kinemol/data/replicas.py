"""Streaming the replicas of one protein in chunks."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from kinemol.data import timesteps
from kinemol.data.protein_frames import extract_protein_frames, iterate_protein_chunks
from kinemol.io import mdcath
from kinemol.io.chunks import iterate_slices
from kinemol.io.file_formats import ARRAY_SUFFIXES, TRAJECTORY_SUFFIXES
from kinemol.io.structure_reader import StructureLike, read_structure
from kinemol.io.trajectory_reader import (
    TrajectorySource,
    get_frames_per_chunk,
    get_source_name,
    get_source_path,
    iterate_source_chunks,
    to_source_list,
)
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError, MissingParameterError
from kinemol.utils.hashing import hash_content

# File atoms per protein heavy atom. Below this ratio the excess is hydrogens, and decoding is about as fast as a cache.
_SOLVATED_ATOM_RATIO = 4


class _FrameCache(NamedTuple):
    frames: Array  # (frames, residues, 14, 3) of all replicas, memory-mapped
    times_ps: Array
    replica_offsets: list[int]  # the first frame of each replica, and then the total count


def resolve_topology(sources: Sequence[TrajectorySource], top: StructureLike | None) -> StructureLike:
    """Return the topology of `sources`: the mdCATH file of a run, otherwise `top`, otherwise the first source.

    Raises:
        MissingParameterError: If `top` is None and the format of the first source has no atom names.
        KinemolError: If `sources` is empty or names a missing file.
    """
    if not sources:
        raise KinemolError("Give at least one trajectory.")
    for source in sources:
        path = get_source_path(source)
        if path is not None and not path.is_file():
            raise KinemolError(f"{source} is not a file.")
    first_source = sources[0]
    if isinstance(first_source, mdcath.MDCathRun):
        return first_source.path
    if top is not None:
        return top
    name = get_source_name(first_source)
    if Path(name).suffix.lower() in TRAJECTORY_SUFFIXES | ARRAY_SUFFIXES:
        raise MissingParameterError(f"{name} names no atoms.", "Give its topology with $top.", parameter="top")
    return first_source


class ReplicaSet:
    """Replicas that share a topology. A frame has shape (residues, 14, 3), in Å, without solvent and unwrapped.

    Args:
        sources: One source for each replica.
        top: The topology. By default the first source, which must then name its atoms.
        burn_in: The fraction of each replica to skip, from 0 to below 1.
        cache_frames: Whether to decode text files and solvated files only once, for a job with several passes.

    Attributes:
        sources: One source for each replica.
        structure: The topology.
        names: The name of each replica.
        skipped_frame_counts: The number of burn-in frames of each replica.

    Raises:
        InvalidParameterError: If `burn_in` is out of range.
        KinemolError: If a file is missing or the topology is invalid. Invalid frames raise when they are read.
    """

    def __init__(
        self,
        sources: TrajectorySource | Sequence[TrajectorySource],
        top: StructureLike | None = None,
        burn_in: float = 0.0,
        *,
        cache_frames: bool = False,
    ) -> None:
        self.sources = to_source_list(sources)
        self.structure = read_structure(resolve_topology(self.sources, top))
        self.names = [get_source_name(source) for source in self.sources]
        self.skipped_frame_counts = [0] * len(self.sources)
        self._uses_cache = cache_frames and self._is_slow_to_decode()
        if not 0 <= burn_in < 1:
            raise InvalidParameterError(
                f"The burn-in is a fraction of each replica, from 0 to below 1, got {burn_in}.", parameter="burn_in"
            )
        if burn_in:
            self.skipped_frame_counts = [int(burn_in * frame_count) for frame_count in self.frame_counts]
            del self._metadata  # it included the burn-in

    @property
    def frames(self) -> Array:
        """All frames, including the burn-in, memory-mapped from a temporary file that later passes also read."""
        self._uses_cache = True
        return self._cache.frames

    @property
    def frame_counts(self) -> list[int]:
        """The number of frames of each replica after the burn-in."""
        return [len(replica.times_ps) for replica in self._metadata]

    @property
    def content_hash(self) -> str:
        """The SHA-256 of the sequence and every coordinate after the burn-in."""
        return hash_content(*(replica.digest for replica in self._metadata))

    @property
    def is_seekable(self) -> bool:
        """Whether `read_frames` has random access, and so needs no pass over the files."""
        is_mdcath = all(isinstance(source, mdcath.MDCathRun) for source in self.sources)
        return is_mdcath and not any(self.skipped_frame_counts)

    def iterate_replica_chunks(self, replica_index: int) -> Iterator[Array]:
        """Yield the (frames, residues, 14, 3) chunks of the replica `replica_index` after its burn-in."""
        return (frames for frames, _ in self._iterate_after_burn_in(replica_index))

    def iterate_all_chunks(self) -> Iterator[Array]:
        """Yield the chunks of every replica in order."""
        for replica_index in range(len(self.sources)):
            yield from self.iterate_replica_chunks(replica_index)

    def map_chunks(self, function: Callable[[Array], Array]) -> list[Array]:
        """Apply `function` to every chunk, and return the concatenated results of each replica."""
        return [
            np.concatenate([function(frames) for frames in self.iterate_replica_chunks(replica_index)])
            for replica_index in range(len(self.sources))
        ]

    def read_frames(self, indices: Array) -> Array:
        """Return the frames at `indices` of the concatenated replicas, with shape (indices, residues, 14, 3)."""
        selected_frames = np.empty((len(indices), len(self.structure), 14, 3), dtype=np.float32)
        offset = 0
        if self.is_seekable:
            for run in cast(list[mdcath.MDCathRun], self.sources):
                is_in_run = (indices >= offset) & (indices < offset + len(run))
                if is_in_run.any():
                    xyz = run.read_frames(indices[is_in_run] - offset)
                    selected_frames[is_in_run] = extract_protein_frames(xyz, None, self.structure, run.name)
                offset += len(run)
            return selected_frames
        for frames in self.iterate_all_chunks():
            is_in_chunk = (indices >= offset) & (indices < offset + len(frames))
            selected_frames[is_in_chunk] = frames[indices[is_in_chunk] - offset]
            offset += len(frames)
        return selected_frames

    def infer_timestep_ns(self, override_ns: float | None = None) -> tuple[float, list[str]]:
        """Return the time step and notes on it. See `timesteps.infer_timestep_ns` for `override_ns` and the errors."""
        return timesteps.infer_timestep_ns(self._metadata, override_ns)

    def try_infer_timestep_ns(self) -> float | None:
        """Return the time step in ns, or None if the time stamps do not determine it."""
        try:
            return self.infer_timestep_ns()[0]
        except KinemolError:
            return None

    def _is_slow_to_decode(self) -> bool:
        is_solvated = self.structure.file_atom_count > _SOLVATED_ATOM_RATIO * len(self.structure.atoms_angstrom)
        paths = filter(None, map(get_source_path, self.sources))
        return any(is_solvated or path.suffix.lower() not in TRAJECTORY_SUFFIXES for path in paths)

    @cached_property
    def _metadata(self) -> list[timesteps.ReplicaMetadata]:
        sequence = self.structure.sequence
        return [
            timesteps.ReplicaMetadata.from_chunks(name, sequence, self._iterate_after_burn_in(replica_index))
            for replica_index, name in enumerate(self.names)
        ]

    @cached_property
    def _cache(self) -> _FrameCache:
        time_chunks = []
        replica_offsets = [0]
        with tempfile.TemporaryFile() as file:
            for replica_index in range(len(self.sources)):
                for frames, times_ps in self._iterate_source(replica_index):
                    file.write(frames.data)
                    time_chunks.append(times_ps)
                replica_offsets.append(sum(map(len, time_chunks)))
            file.flush()
            all_frames = np.asarray(np.memmap(file, np.float32, "c")).reshape(-1, len(self.structure), 14, 3)
        return _FrameCache(all_frames, np.concatenate(time_chunks), replica_offsets)

    def _iterate_source(self, replica_index: int) -> Iterator[tuple[Array, Array]]:
        chunks = iterate_source_chunks(self.sources[replica_index], self.structure.file_atom_count)
        for frames, chunk in iterate_protein_chunks(chunks, self.structure, self.names[replica_index]):
            yield frames, chunk.times_ps

    def _iterate_cache(self, replica_index: int) -> Iterator[tuple[Array, Array]]:
        start, stop = self._cache.replica_offsets[replica_index : replica_index + 2]
        for frame_slice in iterate_slices(start, stop, get_frames_per_chunk(14 * len(self.structure))):
            yield self._cache.frames[frame_slice], self._cache.times_ps[frame_slice]

    def _iterate_after_burn_in(self, replica_index: int) -> Iterator[tuple[Array, Array]]:
        """Yield the frames and time stamps in ps of each chunk."""
        skip_count = self.skipped_frame_counts[replica_index]
        iterate_chunks = self._iterate_cache if self._uses_cache else self._iterate_source
        for frames, times_ps in iterate_chunks(replica_index):
            if skip_count < len(frames):
                yield frames[skip_count:], times_ps[skip_count:]
            skip_count = max(0, skip_count - len(frames))
