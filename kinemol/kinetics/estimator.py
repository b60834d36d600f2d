"""The MSM estimator: features to TICA coordinates, to k-means states, to a reversible Markov state model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinemol.kinetics.clustering import KMeansDiscretizer
from kinemol.kinetics.markov_model import ReversibleMSM
from kinemol.kinetics.tica import TICAProjection
from kinemol.utils.arrays import Array

type Projector = Callable[[Array], Array]
"""Maps features with shape (frames, features) to coordinates with shape (frames, dimensions)."""


@dataclass(frozen=True)
class MSMEstimator:
    """The hyperparameters of the estimation pipeline.

    Attributes:
        lag_frames: Lag time of both TICA and the Markov state model.
        state_count: Number of k-means clusters.
        seed: Seed of the k-means initialization.
        dimension_count: Number of leading coordinates to retain. None retains all of them.
    """

    lag_frames: int
    state_count: int
    seed: int = 0
    dimension_count: int | None = None

    def fit(self, features: Sequence[Array], projector: Projector | None = None) -> MSMEstimate:
        """Fit the pipeline to the replicas of one protein.

        Args:
            features: Features of each replica, with shape (frames, features).
            projector: An already fitted projection to use instead of fitting TICA to `features`.

        Raises:
            InvalidParameterError: If TICA is fitted and `features` are constant.
        """
        if projector is None:
            projector = TICAProjection(features, self.lag_frames)
        return MSMEstimate(self, projector, [projector(replica)[:, : self.dimension_count] for replica in features])

    def fit_coordinates(self, coordinates: Sequence[Array]) -> MSMEstimate:
        """Fit states and model directly to `coordinates`, one (frames, dimensions) array per replica."""
        return self.fit(coordinates, projector=np.asarray)


@dataclass(frozen=True, eq=False)
class MSMEstimate:
    """The result of `MSMEstimator.fit`.

    Clustering and the Markov state model are computed on first access, because some callers need only the earlier
    stages. That access raises `InvalidParameterError` if there are fewer distinct frames than states.

    Attributes:
        estimator: The hyperparameters of the fit.
        projector: The fitted projection, before truncation to `estimator.dimension_count`.
        coordinates: Slow coordinates of each replica, with shape (frames, dimensions).
    """

    estimator: MSMEstimator
    projector: Projector
    coordinates: list[Array]

    @cached_property
    def discretizer(self) -> KMeansDiscretizer:
        """The k-means clustering of `coordinates`."""
        return KMeansDiscretizer(self.coordinates, self.estimator.state_count, self.estimator.seed)

    @cached_property
    def state_paths(self) -> list[Array]:
        """The state index of each frame, with one array per replica."""
        return [self.discretizer(replica) for replica in self.coordinates]

    @cached_property
    def model(self) -> ReversibleMSM:
        """The Markov state model of `state_paths`."""
        return ReversibleMSM.from_state_paths(self.state_paths, self.estimator.lag_frames, self.estimator.state_count)

    def project(self, features: Array) -> Array:
        """Return the slow coordinates, (frames, dimensions), of new `features` with shape (frames, features)."""
        return self.projector(features)[:, : self.estimator.dimension_count]

    def assign_states(self, features: Array) -> Array:
        """Return the state index of each row of new `features` with shape (frames, features)."""
        return self.discretizer(self.project(features))
