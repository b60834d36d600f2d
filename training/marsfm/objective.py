"""The flow-matching objectives of MarS-FM, for its two sources."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kinemol.configs.recipe import DataSettings, MarsFMRecipe
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset
from kinemol.inference.sampling.conditioning import (
    AnchoredStateEncoder,
    build_elastic_conditioning,
    build_gaussian_conditioning,
)
from kinemol.inference.sampling.elastic_source import build_initial_flow_state
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.modeling.marsfm.network import MarsFMConditioning
from kinemol.protein import residue_constants
from kinemol.protein.flow_state import RESIDUE_FRAME_SLOT_COUNT, build_identity_flow_state, encode_flow_state
from kinemol.protein.residue_frames import CHI1_INDEX, compute_residue_frames, compute_torsions, get_torsion_mask
from kinemol.protein.superposition import centre_on_calpha, superpose_atom14_frames
from kinemol.training.marsfm.dataset import FramePairSampler
from kinemol.utils.arrays import Array
from kinemol.utils.device import autocast_bfloat16

_MAX_LOG_LENGTH_DIFFERENCE = 0.1  # between a batch's reference example and the others
_FRAMES_PER_ENCODING_CHUNK = 2000


def compute_flow_matching_loss(
    model: MarsFM,
    conditioning: MarsFMConditioning,
    source_states: Tensor,
    target_states: Tensor,
    slot_mask: Tensor,
    flow_times: Tensor,
) -> Tensor:
    """Return the mean squared error of the predicted velocity on the path from source to target.

    The Gaussian source uses the paper's quarter circle. The elastic source is already near its target, and uses a
    straight line.

    Args:
        model: The flow network.
        conditioning: The start structures.
        source_states: The flow states at time 0, with shape (starts, samples, residues, 21).
        target_states: The flow states at time 1, with the same shape.
        slot_mask: The slots that enter the loss, with shape (starts, residues, 21).
        flow_times: The time from 0 to 1 at which each start is evaluated, with shape (starts,).
    """
    conditioning = conditioning.to(model.device)
    source_states = source_states.to(model.device)
    target_states = target_states.to(model.device)
    slot_mask = slot_mask.to(model.device)
    flow_times = flow_times.to(model.device)
    broadcast_times = flow_times[:, None, None, None]
    if model.config.source == "gaussian":
        sine = torch.sin(math.pi / 2 * broadcast_times)
        cosine = torch.cos(math.pi / 2 * broadcast_times)
        flow_states = sine * target_states + cosine * source_states
        velocities = math.pi / 2 * (cosine * target_states - sine * source_states)
    else:
        flow_states = torch.lerp(source_states, target_states, broadcast_times)
        velocities = target_states - source_states
    squared_errors = (model(flow_states, flow_times, conditioning) - velocities).square() * slot_mask[:, None]
    return (squared_errors.sum(dim=(2, 3)) / slot_mask.sum(dim=(1, 2))[:, None]).mean()


def collate_conditioning(conditionings: Sequence[MarsFMConditioning]) -> MarsFMConditioning:
    """Pad `conditionings`, each of one start, to a common residue count, and join them into one batch."""
    tensors = {}
    for field in fields(MarsFMConditioning):
        if getattr(conditionings[0], field.name) is not None:
            rows = [getattr(conditioning, field.name)[0] for conditioning in conditionings]
            padding_value = -1 if field.name == "segment_ids" else 0
            tensors[field.name] = pad_sequence(rows, batch_first=True, padding_value=padding_value)
    return MarsFMConditioning(**tensors)


def _sample_stratified_times(count: int, rng: np.random.Generator) -> Array:
    """Return one uniform time from each of `count` equal parts of [0, 1), which reduces the gradient's variance."""
    return ((rng.permutation(count) + rng.random(count)) / count).astype(np.float32)


def _pad_flow_states(flow_states: Sequence[Array]) -> Tensor:
    """Stack (samples, residues, 21) arrays of different lengths to (starts, samples, residues, 21)."""
    residue_major = [torch.tensor(states).transpose(0, 1) for states in flow_states]
    return pad_sequence(residue_major, batch_first=True).transpose(1, 2)


class _GaussianBatch(NamedTuple):
    conditioning: MarsFMConditioning
    target_states: Array  # (starts, samples, residues, 21)
    residue_slice: slice  # the residues of the protein that the batch contains


class GaussianSourceObjective:
    """The flow transports Gaussian noise to a target frame, conditioned on a start frame of the same protein.

    Args:
        model: The flow network.
        datasets: One dataset per protein. An anchored model takes exactly one.
        pair_samplers: One sampler per dataset.
        recipe: The batch shape and the precision.
    """

    def __init__(
        self,
        model: MarsFM,
        datasets: Sequence[HeavyAtomDataset],
        pair_samplers: Sequence[FramePairSampler],
        recipe: MarsFMRecipe,
    ) -> None:
        self._model = model
        self._datasets = datasets
        self._pair_samplers = pair_samplers
        self._recipe = recipe
        if model.config.anchored:
            (dataset,) = datasets
            frames = dataset.frames
            assert frames is not None
            self._anchored_encoder = AnchoredStateEncoder(model, dataset.structure)
            chunks = np.array_split(frames, 1 + len(frames) // _FRAMES_PER_ENCODING_CHUNK)
            self._anchored_states = np.concatenate([self._anchored_encoder.encode(chunk) for chunk in chunks])

    def __call__(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield one loss term for each protein of a batch."""
        is_anchored = self._model.config.anchored
        sample_batch = self._sample_anchored_batch if is_anchored else self._sample_relative_batch
        dataset_indices = rng.permutation(len(self._datasets))[: self._recipe.data.proteins_per_step].tolist()
        for dataset_index in dataset_indices:
            structure = self._datasets[dataset_index].structure
            batch = sample_batch(dataset_index, rng)
            torsion_mask = get_torsion_mask(structure.aatype, structure.is_bonded_to_previous).repeat(2, axis=1)
            slot_mask = np.pad(torsion_mask, ((0, 0), (RESIDUE_FRAME_SLOT_COUNT, 0)), constant_values=True)
            if is_anchored:  # it also learns the zeros of absent torsions, which the paper leaves unconstrained
                slot_mask[:] = True
            source_states = rng.standard_normal(batch.target_states.shape, np.float32)
            flow_times = _sample_stratified_times(len(batch.target_states), rng)
            with autocast_bfloat16(self._model.device, self._recipe.optimiser.bfloat16):
                loss = compute_flow_matching_loss(
                    self._model,
                    batch.conditioning,
                    torch.tensor(source_states),
                    torch.tensor(batch.target_states),
                    torch.tensor(slot_mask[None, batch.residue_slice]),
                    torch.tensor(flow_times),
                )
            yield loss / len(dataset_indices)

    def _sample_anchored_batch(self, dataset_index: int, rng: np.random.Generator) -> _GaussianBatch:
        """Sample a separate start for every target, which is possible because the trunk does not read the start."""
        shape = (self._recipe.data.starts_per_step, self._recipe.data.samples_per_start)
        start_indices, target_indices = self._pair_samplers[dataset_index].sample_pairs(math.prod(shape), 1, rng)
        conditioning = self._anchored_encoder.build_conditioning(self._anchored_states[start_indices.reshape(shape)])
        return _GaussianBatch(conditioning, self._anchored_states[target_indices.reshape(shape)], slice(None))

    def _sample_relative_batch(self, dataset_index: int, rng: np.random.Generator) -> _GaussianBatch:
        """Superpose each target on its start, and crop a long protein to a random window."""
        dataset = self._datasets[dataset_index]
        structure = dataset.structure
        start_indices, target_indices = self._pair_samplers[dataset_index].sample_pairs(
            self._recipe.data.starts_per_step, self._recipe.data.samples_per_start, rng
        )
        start_xyz = centre_on_calpha(dataset.read_frames(start_indices))
        target_xyz = dataset.read_frames(target_indices.ravel()).reshape(*target_indices.shape, len(structure), 14, 3)
        target_xyz = np.stack(
            [superpose_atom14_frames(targets, start) for targets, start in zip(target_xyz, start_xyz, strict=True)]
        )
        torsions = compute_torsions(target_xyz, structure.aatype, structure.is_bonded_to_previous)
        target_states = encode_flow_state(
            compute_residue_frames(start_xyz[:, None]), compute_residue_frames(target_xyz), torsions
        )
        crop_length = self._model.config.crop
        first_residue = int(rng.integers(max(len(structure) - crop_length, 0) + 1))
        window = slice(first_residue, first_residue + crop_length)
        conditioning = build_gaussian_conditioning(structure, start_xyz).map_tensors(lambda tensor: tensor[:, window])
        return _GaussianBatch(conditioning, target_states[:, :, window], window)


@dataclass(frozen=True)
class _ElasticExample:
    """One start frame of an ensemble."""

    conditioning: MarsFMConditioning
    free_slot_mask: Array  # (residues, 21)
    source_samples: Array  # (draws, residues, 21)
    ensemble_torsions: Array  # (frames, residues, 7, 2)
    start_frame_index: int
    symmetric_torsion_mask: Array  # (residues, 7): the torsions that are invariant under a rotation by 180°


class ElasticSourceObjective:
    """The flow transports the elastic source's φ, ψ and χ to those of another frame of the same ensemble.

    Args:
        model: The flow network, with a fitted amplitude regression.
        datasets: The ensembles. Those without frames are skipped.
        settings: The numbers of start frames and source samples, and the batch shape.
        seed: The seed of the start frames and the source samples, which are computed once.
    """

    def __init__(self, model: MarsFM, datasets: Sequence[HeavyAtomDataset], settings: DataSettings, seed: int) -> None:
        self._model = model
        self._settings = settings
        self._examples: list[_ElasticExample] = []
        rng = np.random.default_rng(seed)
        includes_nmr = any(dataset.kind == "nmr" for dataset in datasets)
        for dataset in datasets:
            if dataset.frames is None:
                continue
            is_md = dataset.temperature_kelvin is not None
            structure = dataset.structure
            temperature_kelvin = dataset.temperature_kelvin or model.config.temperature_kelvin
            start_count = settings.starts_per_trajectory if is_md else settings.starts_per_nmr_ensemble
            torsions = structure.compute_torsions(dataset.frames).astype(np.float32)
            symmetry_mask = np.pad(residue_constants.CHI_SYMMETRY_MASK[structure.aatype], ((0, 0), (CHI1_INDEX, 0)))
            for frame_index in rng.permutation(len(torsions))[:start_count].tolist():
                # The ligand coordinates of the topology do not apply to this frame.
                start = replace(structure, xyz_angstrom=dataset.frames[frame_index].astype(float), ligands=())
                source, conditioning = build_elastic_conditioning(
                    model, ResidueFeatureExtractor(start), temperature_kelvin, is_md and includes_nmr
                )
                samples = source.sample_flow_states(rng.spawn(settings.draws_per_start))
                self._examples.append(
                    _ElasticExample(conditioning, source.free_slot_mask, samples, torsions, frame_index, symmetry_mask)
                )
        self._log_lengths = np.log([len(example.free_slot_mask) for example in self._examples])

    def sample_batch_indices(self, rng: np.random.Generator) -> Array:
        """Return the indices of examples with similar residue counts, so that their batch has little padding."""
        differences = np.abs(self._log_lengths - rng.choice(self._log_lengths))
        candidate_indices = np.flatnonzero(differences < _MAX_LOG_LENGTH_DIFFERENCE)
        return rng.permutation(candidate_indices)[: self._settings.starts_per_step]

    def __call__(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the loss of one batch."""
        examples = [self._examples[index] for index in self.sample_batch_indices(rng)]
        source_states, target_states = zip(*[self._sample_endpoints(example, rng) for example in examples], strict=True)
        yield compute_flow_matching_loss(
            self._model,
            collate_conditioning([example.conditioning for example in examples]),
            _pad_flow_states(source_states),
            _pad_flow_states(target_states),
            pad_sequence([torch.tensor(example.free_slot_mask) for example in examples], batch_first=True),
            torch.tensor(_sample_stratified_times(len(examples), rng)),
        )

    def _sample_endpoints(self, example: _ElasticExample, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return source and target flow states, each with shape (samples, residues, 21)."""
        sample_count = self._settings.samples_per_start
        frame_count = len(example.ensemble_torsions)
        target_indices = (example.start_frame_index + rng.integers(1, frame_count, size=sample_count)) % frame_count
        torsions = example.ensemble_torsions[target_indices]
        cosines_to_start = (torsions * example.ensemble_torsions[example.start_frame_index]).sum(axis=-1)
        torsions[example.symmetric_torsion_mask & (cosines_to_start < 0)] *= -1
        start_state = example.conditioning.start_flow_state[0].numpy()
        source_samples = example.source_samples[rng.integers(len(example.source_samples), size=sample_count)]
        noise = rng.standard_normal((sample_count, len(start_state), 14), np.float32)
        source_states = build_initial_flow_state(source_samples, start_state, example.free_slot_mask, noise)
        return source_states, np.where(example.free_slot_mask, build_identity_flow_state(torsions), start_state)
