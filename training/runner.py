"""The services and the history that all stages of a training run share."""

from dataclasses import dataclass, field

from kinemol.training.checkpointing import CheckpointStore
from kinemol.training.distributed import DistributedContext
from kinemol.utils.progress import ProgressBarFactory, open_null_progress_bar


@dataclass
class TrainingRunner:
    """A training run. The default is one process without progress bars or checkpoints.

    Attributes:
        progress: Opens the progress bar of each stage.
        distributed: The run's processes, precision and trackers.
        checkpoints: The store that stages save to and resume from, or None for no checkpoints.
        validation_losses: The (step, loss) of every validation so far.
        resume_notes: One sentence for each stage that resumed from a checkpoint.
    """

    progress: ProgressBarFactory = open_null_progress_bar
    distributed: DistributedContext = field(default_factory=DistributedContext)
    checkpoints: CheckpointStore | None = None
    validation_losses: list[tuple[int, float]] = field(default_factory=list)
    resume_notes: list[str] = field(default_factory=list)
