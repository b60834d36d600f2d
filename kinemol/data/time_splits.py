"""Splitting replicas in time into training, validation and test blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError

_MIN_PAIR_COUNT = 5  # time-lagged pairs in a validation or test block
_MAX_SEGMENT_COUNT = 4


@dataclass(frozen=True)
class FrameBlocks:
    """Contiguous blocks of frames. No time-lagged pair crosses the boundary of a block.

    Attributes:
        ranges: The frame indices of each block in the concatenated replicas.
    """

    ranges: Sequence[range]

    @cached_property
    def frame_indices(self) -> Array:
        """The indices of all frames in the blocks."""
        return self.get_start_indices(0)

    def get_start_indices(self, lag_frames: int) -> Array:
        """Return the indices of the frames whose successor after `lag_frames` is in the same block."""
        return np.concatenate([np.arange(block.start, block.stop - lag_frames) for block in self.ranges])

    def slice_blocks(self, values: Array) -> list[Array]:
        """Return a view of each block of `values`, whose first axis is the concatenated frames."""
        return [values[block.start : block.stop] for block in self.ranges]


def split_frames_in_time(
    frame_counts: Sequence[int], horizon_frames: int, timestep_ns: float, autocorrelation_frames: float = np.inf
) -> tuple[FrameBlocks, FrameBlocks, FrameBlocks]:
    """Split replicas 3:1:1 into training, validation and test blocks, in that order and one horizon apart.

    A single test block often lies in one free-energy basin. So a replica is divided into up to four segments that are
    each split this way, provided that every block still spans twice the autocorrelation time.

    Args:
        frame_counts: The number of frames of each replica.
        horizon_frames: The forecast horizon.
        timestep_ns: The time between frames, for the error message.
        autocorrelation_frames: The autocorrelation time of the data.

    Raises:
        KinemolError: If no replica is long enough for `horizon_frames`.
    """
    _validate_horizon(max(frame_counts), horizon_frames, timestep_ns)
    training_blocks = []
    validation_blocks = []
    test_blocks = []
    min_block_length = max(2 * min(autocorrelation_frames, max(frame_counts)), 2 * horizon_frames + _MIN_PAIR_COUNT)
    min_segment_length = 5 * min_block_length + 3 * horizon_frames
    for replica_start, replica_stop in pairwise(accumulate(frame_counts, initial=0)):
        padded_stop = replica_stop + horizon_frames  # the last segment needs no gap after it
        segment_count = int(np.clip((padded_stop - replica_start) // min_segment_length, 1, _MAX_SEGMENT_COUNT))
        boundaries = np.linspace(replica_start, padded_stop, segment_count + 1).astype(int).tolist()
        for start, next_start in pairwise(boundaries):
            stop = next_start - horizon_frames
            block_length = (stop - start - 2 * horizon_frames) // 5
            if block_length <= horizon_frames:  # too short to split
                training_blocks.append(range(start, stop))
                continue
            validation_stop = stop - block_length - horizon_frames
            training_blocks.append(range(start, validation_stop - block_length - horizon_frames))
            validation_blocks.append(range(validation_stop - block_length, validation_stop))
            test_blocks.append(range(stop - block_length, stop))
    return FrameBlocks(training_blocks), FrameBlocks(validation_blocks), FrameBlocks(test_blocks)


def _validate_horizon(max_frame_count: int, horizon_frames: int, timestep_ns: float) -> None:
    max_horizon_frames = (max_frame_count - 5 * _MIN_PAIR_COUNT) // 7
    if horizon_frames <= max_horizon_frames:
        return
    if max_horizon_frames > 0:
        remedy = f"The longest horizon for it is {max_horizon_frames * timestep_ns:g} ns."
    else:
        remedy = "No horizon fits so few frames."
    raise KinemolError(
        f"Evaluating a forecast over {horizon_frames * timestep_ns:g} ns needs a replica of at least "
        f"{7 * horizon_frames + 5 * _MIN_PAIR_COUNT} frames, and the longest has {max_frame_count}.",
        remedy,
        parameter="horizon_ns",
    )
