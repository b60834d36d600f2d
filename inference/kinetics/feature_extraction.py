"""Extracting the input features of a Markov state model from trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kinemol.configs.recipe import FEATURE_NAMES, VAMPNetRecipe, read_vampnet_recipe
from kinemol.configs.sequence_domain import infer_sequence_domain
from kinemol.configs.vampnet import VAMPNetConfig
from kinemol.homology import COMPLEXES, StructureElements
from kinemol.inference import featurization
from kinemol.inference.kinetics.dataset import KineticDataset
from kinemol.inference.kinetics.vampnet_features import get_structure_elements
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.utils.arrays import Array
from kinemol.utils.cache import load_or_compute_arrays
from kinemol.utils.errors import DomainError, InvalidParameterError
from kinemol.utils.progress import ProgressBarFactory, open_null_progress_bar

AUTO_FEATURE_NAMES = ("mflood", "rg-ssf", "tica", "tica-torsions")


def select_candidate_features(features: str, vampnet: VAMPNet | None, sequence: str) -> Sequence[str]:
    """Return the names of the features to cross-validate.

    Args:
        features: A feature name in lower case, or "auto".
        vampnet: A pretrained network, which determines the features.
        sequence: One-letter sequence of the protein.

    Raises:
        InvalidParameterError: If `features` is not the input of `vampnet`.
        DomainError: If `vampnet` was not trained on `sequence`.
    """
    if vampnet is None:
        return AUTO_FEATURE_NAMES if features == "auto" else [features]
    config = vampnet.config
    if features not in ("auto", config.complex):
        raise InvalidParameterError(
            f"{vampnet.name_or_path} reads {config.complex} vectors, not {features}.",
            "Omit $features.",
            parameter="features",
        )
    if config.sequences is not None and sequence not in config.sequences:
        raise DomainError(
            f"{vampnet.name_or_path} supports only the sequences that it was trained on, and this is not among them.",
            "Omit $model to train a VAMPNet on these trajectories.",
            parameter="model",
        )
    return [config.complex]


@dataclass
class KineticFeatureExtractor:
    """Computes one type of features for several proteins. Homology features are cached on disk by content.

    Attributes:
        name: One of `FEATURE_NAMES`.
        datasets: The proteins, which share one set of structure elements.
        seed: Seed of the "random" baseline features, and of the estimator that consumes the features.
        pretrained_vampnet: If given, supplies the structure elements and the architecture.
        recipe: Otherwise supplies the architecture, which sets the number of structure elements.
        progress: Opens a progress bar.

    Raises:
        InvalidParameterError: If `name` is unknown.
    """

    name: str
    datasets: Sequence[KineticDataset]
    seed: int = 0
    pretrained_vampnet: VAMPNet | None = None
    recipe: VAMPNetRecipe = field(default_factory=lambda: read_vampnet_recipe("laptop"))
    progress: ProgressBarFactory = open_null_progress_bar

    def __post_init__(self) -> None:
        if self.name not in FEATURE_NAMES:
            raise InvalidParameterError(
                f"There are no features {self.name!r}. Choose from {', '.join(FEATURE_NAMES)}.", parameter="features"
            )
        self.cache_key = [self.name, [dataset.replicas.content_hash for dataset in self.datasets]]

    @property
    def lags_frames(self) -> list[int]:
        """The lag of each dataset."""
        return [dataset.lag_frames for dataset in self.datasets]

    @cached_property
    def config(self) -> VAMPNetConfig:
        """The config of a VAMPNet that reads these features."""
        sequences = infer_sequence_domain([dataset.replicas.structure.sequence for dataset in self.datasets])
        settings = self.recipe.model if self.pretrained_vampnet is None else self.pretrained_vampnet.config.to_dict()
        domain: dict[str, Any] = {"complex": self.name, "lag_ns": self.datasets[0].lag_ns, "sequences": sequences}
        return VAMPNetConfig(**settings | domain)

    @cached_property
    def elements(self) -> StructureElements:
        """The structure elements of `pretrained_vampnet`, or ones fitted to all datasets."""
        if self.pretrained_vampnet is not None:
            return get_structure_elements(self.pretrained_vampnet)
        element_count = self.config.n_elements

        def fit_elements() -> dict[str, Array]:
            diagram_samples = (
                featurization.sample_fitting_diagrams(dataset.replicas, self.name, len(self.datasets))
                for dataset in self.datasets
            )
            return featurization.fit_structure_elements(diagram_samples, 0, element_count).get_arrays()

        arrays = load_or_compute_arrays("elements", [self.cache_key, element_count], fit_elements)
        return StructureElements().set_arrays(**arrays)

    @cached_property
    def features(self) -> list[list[Array]]:
        """For each dataset and replica, an array with shape (frames, features)."""
        if self.name == "random":
            rng = np.random.default_rng(self.seed)
            return [
                [rng.normal(size=(frame_count, 2)) for frame_count in dataset.replicas.frame_counts]
                for dataset in self.datasets
            ]
        if self.name in COMPLEXES:
            return [self.compute_homology_vectors(dataset) for dataset in self.datasets]
        return [dataset.compute_classical_features(self.name) for dataset in self.datasets]

    def compute_homology_vectors(self, dataset: KineticDataset) -> list[Array]:
        """Return (frames, features) for each replica of `dataset`, which need not be among `datasets`."""
        replicas = dataset.replicas

        def compute_vectors() -> dict[str, Array]:
            with self.progress(f"Featurizing ({self.name})", sum(replicas.frame_counts)) as advance:
                return {"vectors": featurization.compute_homology_vectors(replicas, self.name, self.elements, advance)}

        cache_key = [self.name, replicas.content_hash, self.elements.hash]
        return dataset.split_by_replica(load_or_compute_arrays("features", cache_key, compute_vectors)["vectors"])
