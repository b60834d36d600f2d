"""Validating replicas as time series, and inferring their time step from their time stamps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kinemol.io.timestamps import SYNTHETIC_TIMESTAMP_FRACTION
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError, MissingParameterError
from kinemol.utils.hashing import ContentHasher

_RELATIVE_TOLERANCE = 1e-3
_SYNTHETIC_CHECK_FRAME_COUNT = 1000


@dataclass(frozen=True)
class ReplicaMetadata:
    """The result of one pass over a replica.

    Attributes:
        name: The name for messages.
        times_ps: The time stamp of each frame.
        digest: The SHA-256 of the sequence and all coordinates. Stopped runs store keys that are derived from it.
    """

    name: str
    times_ps: Array
    digest: str

    @classmethod
    def from_chunks(cls, name: str, sequence: str, chunks: Iterable[tuple[Array, Array]]) -> Self:
        """Scan `chunks`, the (coordinates, time stamps in ps) of the replica `name` with the one-letter `sequence`."""
        hasher = ContentHasher(sequence)
        time_chunks = []
        for frames, times_ps in chunks:
            hasher.update(frames)
            time_chunks.append(times_ps)
        return cls(name, np.concatenate(time_chunks), hasher.hexdigest())


def infer_timestep_ns(replicas: Sequence[ReplicaMetadata], override_ns: float | None) -> tuple[float, list[str]]:
    """Validate `replicas` for kinetic analysis, and return their common time step.

    Args:
        replicas: The replicas of one protein.
        override_ns: A time step that takes precedence over the time stamps.

    Returns:
        The time step in ns, and a note if `override_ns` contradicts the time stamps.

    Raises:
        MissingParameterError: If `override_ns` is None and the time stamps are frame numbers or unevenly spaced.
        InvalidParameterError: If `override_ns` is not positive and finite.
        KinemolError: If a replica is a duplicate, was generated or has one frame, or if the spacings differ.
    """
    _validate_distinct(replicas)
    for replica in replicas:
        _validate_time_series(replica)
    if override_ns is not None and not 0 < override_ns < np.inf:
        raise InvalidParameterError(f"The time step must be positive, got {override_ns} ns.", parameter="timestep_ns")
    try:
        timesteps_ps = [_infer_spacing_ps(replica) for replica in replicas]
    except MissingParameterError:
        if override_ns is None:
            raise
        return override_ns, []
    timestep_ps = timesteps_ps[0]
    if not np.allclose(timesteps_ps, timestep_ps, rtol=_RELATIVE_TOLERANCE):
        outlier_index = int(np.abs(np.array(timesteps_ps) - timestep_ps).argmax())
        raise KinemolError(
            f"{replicas[0].name} has a frame every {timestep_ps:g} ps, and {replicas[outlier_index].name} every "
            f"{timesteps_ps[outlier_index]:g} ps.",
            "Save all replicas with one spacing.",
        )
    if override_ns is not None and not np.isclose(override_ns * 1000, timestep_ps, rtol=_RELATIVE_TOLERANCE):
        note = f"Used the given time step of {override_ns * 1000:g} ps, though the stamps say {timestep_ps:g} ps."
        return override_ns, [note]
    return timestep_ps / 1000, []


def _validate_distinct(replicas: Sequence[ReplicaMetadata]) -> None:
    name_by_digest: dict[str, str] = {}
    for replica in replicas:
        if replica.digest in name_by_digest:
            raise KinemolError(f"{replica.name} repeats {name_by_digest[replica.digest]}.", "Give each replica once.")
        name_by_digest[replica.digest] = replica.name


def _validate_time_series(replica: ReplicaMetadata) -> None:
    if (replica.times_ps[:_SYNTHETIC_CHECK_FRAME_COUNT] % 1 == SYNTHETIC_TIMESTAMP_FRACTION).all():
        raise KinemolError(
            f"{replica.name} is an ensemble that kinemol generated. It has no physical time, so no kinetics."
        )
    if len(replica.times_ps) < 2:
        raise KinemolError(f"{replica.name} has one frame, and kinetics needs a time series.")


def _infer_spacing_ps(replica: ReplicaMetadata) -> float:
    """Return the shortest decimal that equals the mean spacing within the precision of the time stamps."""
    times_ps = replica.times_ps
    interval_count = len(times_ps) - 1
    mean_spacing = (float(times_ps[-1]) - float(times_ps[0])) / interval_count
    float32_resolution = float(np.spacing(np.float32(np.abs(times_ps).max())))  # time stamps are single precision
    tolerance = 2 * float32_resolution + _RELATIVE_TOLERANCE * abs(mean_spacing)
    if np.ptp(times_ps) == 0 or (times_ps[0] in (0, 1) and (np.diff(times_ps) == 1).all()):
        raise MissingParameterError(
            f"The time stamps of {replica.name} are only frame numbers.",
            "Give the real step with $timestep_ns.",
            parameter="timestep_ns",
        )
    spacings = np.diff(times_ps.astype(np.float64))
    if mean_spacing <= 0 or np.abs(spacings - mean_spacing).max() > tolerance:
        frame_index = int(np.abs(spacings - np.median(spacings)).argmax())
        raise MissingParameterError(
            f"The frames of {replica.name} are not evenly spaced: frame {frame_index} is at "
            f"{times_ps[frame_index]:g} ps and the next at {times_ps[frame_index + 1]:g} ps.",
            "Give each run as a separate file or, if only the time stamps are wrong, $timestep_ns.",
            parameter="timestep_ns",
        )
    candidates = (float(f"{mean_spacing:.{digit_count}g}") for digit_count in range(1, 18))
    return next(spacing for spacing in candidates if abs(spacing - mean_spacing) <= tolerance / interval_count)
