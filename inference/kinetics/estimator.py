"""Estimating and cross-validating Markov state models on one type of features."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from kinemol.configs.recipe import VAMPNetRecipe
from kinemol.configs.vampnet import VAMPNetConfig
from kinemol.homology import COMPLEXES, StructureElements
from kinemol.inference.kinetics.feature_extraction import KineticFeatureExtractor
from kinemol.inference.kinetics.vampnet_features import apply_vampnet
from kinemol.kinetics.estimator import MSMEstimate, MSMEstimator, Projector
from kinemol.kinetics.tica import TICAProjection
from kinemol.kinetics.validation import compute_held_out_vamp2
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.utils.arrays import Array
from kinemol.utils.cache import load_or_compute_arrays

_SINGLE_REPLICA_BLOCK_COUNT = 4  # cross-validation splits a single replica into this many blocks


class VAMPNetTrainer(Protocol):
    """The signature of `kinemol.training.vampnet.train.train_vampnet`, with its device and runner bound."""

    def __call__(
        self,
        features: Sequence[Sequence[Array]],
        lags_frames: Sequence[int],
        config: VAMPNetConfig,
        elements: StructureElements,
        recipe: VAMPNetRecipe,
        seed: int,
    ) -> tuple[VAMPNet, list[float]]: ...


@dataclass
class KineticEstimator:
    """Fits slow coordinates and Markov states to extracted features. Trained weights are cached on disk.

    Attributes:
        extractor: Supplies the features, lags, seed and VAMPNet settings.
        trainer: Trains the VAMPNet that all datasets share. Called only for homology features without a pretrained
            network.
    """

    extractor: KineticFeatureExtractor
    trainer: VAMPNetTrainer

    @cached_property
    def vampnet(self) -> VAMPNet | None:
        """The pretrained network, or one trained on all datasets. None for classical features."""
        return self._get_vampnet(None, "all")

    def fit(self, state_count: int, dataset_index: int = 0) -> MSMEstimate:
        """Return the estimate with `state_count` states for `extractor.datasets[dataset_index]`."""
        features = self.extractor.features[dataset_index]
        lag_frames = self.extractor.lags_frames[dataset_index]
        projector = self._fit_projector(features, lag_frames, self.vampnet)
        return MSMEstimator(lag_frames, state_count, self.extractor.seed).fit(features, projector)

    def compute_state_paths(self, state_count: int, dataset_index: int = 0) -> list[Array]:
        """Return `fit(state_count, dataset_index).state_paths`, cached on disk unless the network is pretrained."""

        def compute_states() -> dict[str, Array]:
            return {"states": np.concatenate(self.fit(state_count, dataset_index).state_paths)}

        if self.extractor.pretrained_vampnet is None:
            arrays = load_or_compute_arrays("states", self._build_cache_key(state_count, dataset_index), compute_states)
        else:  # The cache key does not identify pretrained weights.
            arrays = compute_states()
        return self.extractor.datasets[dataset_index].split_by_replica(arrays["states"])

    def cross_validate(self, state_count: int) -> Array:
        """Return the VAMP-2 score of each held-out replica of the only dataset, with `state_count` states.

        States and model are fitted to all other replicas. The coordinates must also be independent of the held-out
        replica, so they are fitted to the half of the replicas that excludes it.
        """
        (features,) = self.extractor.features
        (lag_frames,) = self.extractor.lags_frames
        replicas = [replica for replica in features if len(replica) > lag_frames]
        if len(replicas) == 1:
            replicas = np.array_split(replicas[0], _SINGLE_REPLICA_BLOCK_COUNT)
        estimator = MSMEstimator(lag_frames, state_count, self.extractor.seed)
        scores = np.empty(len(replicas))
        for fold_index in range(2):
            training_replicas = replicas[1 - fold_index :: 2]
            vampnet = self._get_vampnet([training_replicas], f"half {fold_index}")
            projector = self._fit_projector(training_replicas, lag_frames, vampnet)
            coordinates = [projector(replica) for replica in replicas]
            for held_out_index in range(fold_index, len(replicas), 2):
                estimate = estimator.fit_coordinates(coordinates[:held_out_index] + coordinates[held_out_index + 1 :])
                held_out_path = estimate.assign_states(coordinates[held_out_index])
                scores[held_out_index] = compute_held_out_vamp2(estimate.model, held_out_path)
        return scores

    def _build_cache_key(self, *stage_parameters: object) -> list[object]:
        extractor = self.extractor
        return [extractor.cache_key, extractor.lags_frames, asdict(extractor.recipe), extractor.seed, *stage_parameters]

    def _get_vampnet(self, subset: Sequence[Sequence[Array]] | None, subset_name: str) -> VAMPNet | None:
        """Return the network for these features, training it if necessary on `subset` (None means all features)."""
        extractor = self.extractor
        if extractor.name not in COMPLEXES or extractor.pretrained_vampnet is not None:
            return extractor.pretrained_vampnet

        def train_weights() -> dict[str, Array]:
            features = extractor.features if subset is None else subset
            trained_model, _ = self.trainer(
                features, extractor.lags_frames, extractor.config, extractor.elements, extractor.recipe, extractor.seed
            )
            return {name: tensor.cpu().numpy() for name, tensor in trained_model.state_dict().items()}

        weights = load_or_compute_arrays("vampnet", self._build_cache_key(subset_name), train_weights)
        model = VAMPNet(extractor.config).eval()
        model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
        return model

    def _fit_projector(self, replicas: Sequence[Array], lag_frames: int, vampnet: VAMPNet | None) -> Projector:
        if vampnet is not None:  # VAMP-2 is invariant to linear mixing, so TICA orders and scales the outputs.
            tica = TICAProjection([apply_vampnet(vampnet, replica) for replica in replicas], lag_frames)
            return lambda features: tica(apply_vampnet(vampnet, features))
        if self.extractor.name.startswith("tica"):
            return TICAProjection(replicas, lag_frames)
        all_features = np.concatenate(replicas)
        mean = all_features.mean(axis=0)
        scale = all_features.std(axis=0) + 1e-9
        return lambda features: (features - mean) / scale
