"""One class for each source distribution: it draws from the source and carries the draws through the flow."""

from typing import NamedTuple, Protocol

import torch

from kinemol.inference.sampling.conditioning import (
    AnchoredStateEncoder,
    build_elastic_conditioning,
    build_gaussian_conditioning,
)
from kinemol.inference.sampling.elastic_source import TORSION_NOISE, build_initial_flow_state
from kinemol.inference.sampling.flow import FlowIntegrator
from kinemol.inference.sampling.noise import Generators, draw_normal_noise
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.protein.flow_state import FLOW_STATE_SIZE, build_identity_flow_state
from kinemol.protein.residue_frames import ResidueFrames, compute_residue_frames
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, DeviceArray, get_namespace
from kinemol.utils.device import move_array


class ProposedStates(NamedTuple):
    """Flow states of shape (frames, residues, 21), and the residue frames that they are relative to."""

    reference_frames: ResidueFrames
    flow_states: DeviceArray


class Proposal(Protocol):
    """A distribution of conformations, given the input structure."""

    def sample_from_input(self, generators: Generators) -> ProposedStates:
        """Return one state from each of `generators`."""


class TransitionProposal(Proposal, Protocol):
    """A distribution of conformations, given any parent conformation."""

    def sample_from_parents(self, parent_xyz: Array, generators: Generators) -> ProposedStates:
        """Return children of `parent_xyz` (parents, residues, 14, 3). Each parent takes equally many `generators`."""


class ElasticProposal:
    """Backbone motion from the elastic source, with torsions from the flow.

    Args:
        model: A model with the elastic source.
        structure: The input conformation.
        temperature_kelvin: Sets the amplitude of the source.
        batch_size: How many frames pass through the network together.
        device: Where the source runs. None means NumPy on the host.
        raw: Use the reference solver.
    """

    def __init__(
        self,
        model: MarsFM,
        structure: Structure,
        temperature_kelvin: float,
        batch_size: int,
        device: torch.device | None = None,
        *,
        raw: bool = False,
    ) -> None:
        feature_extractor = ResidueFeatureExtractor(structure)
        self.source, conditioning = build_elastic_conditioning(model, feature_extractor, temperature_kelvin)
        self._flow = FlowIntegrator(model, conditioning, use_reference_solver=raw)
        self._structure = structure
        self._batch_size = batch_size
        self._device = device

    def sample_from_input(self, generators: Generators) -> ProposedStates:
        """Return one state from each of `generators`."""
        structure = self._structure
        is_free = self.source.free_slot_mask
        source_states = self.source.sample_flow_states(generators, self._device)
        noise = move_array(draw_normal_noise(generators, len(structure), len(TORSION_NOISE)), self._device)
        input_state = build_identity_flow_state(structure.torsions)
        initial_states = build_initial_flow_state(source_states, input_state, is_free, noise)
        final_states = [
            self._flow(initial_states[None, first : first + self._batch_size], is_free)[0]
            for first in range(0, len(generators), self._batch_size)
        ]
        xp = get_namespace(source_states)
        flow_states = xp.where(move_array(is_free, self._device), xp.concatenate(final_states), source_states)
        return ProposedStates(structure.frames, flow_states)


class GaussianProposal:
    """The paper's transition: Gaussian noise flows to a state relative to the parent.

    `raw` selects the reference solver.
    """

    def __init__(self, model: MarsFM, structure: Structure, *, raw: bool = False) -> None:
        self._model = model
        self._structure = structure
        self._raw = raw
        self._input_flow = self._create_flow(structure.xyz_angstrom[None])

    def _create_flow(self, parent_xyz: Array) -> FlowIntegrator:
        conditioning = build_gaussian_conditioning(self._structure, parent_xyz)
        return FlowIntegrator(self._model, conditioning, use_reference_solver=self._raw)

    def sample_from_input(self, generators: Generators) -> ProposedStates:
        """Return one state from each of `generators`."""
        noise = draw_normal_noise(generators, len(self._structure), FLOW_STATE_SIZE)
        return ProposedStates(self._structure.frames, self._input_flow(noise[None])[0])

    def sample_from_parents(self, parent_xyz: Array, generators: Generators) -> ProposedStates:
        """Return children of `parent_xyz` (parents, residues, 14, 3). Each parent takes equally many `generators`."""
        noise = draw_normal_noise(generators, len(self._structure), FLOW_STATE_SIZE)
        children_per_parent = len(generators) // len(parent_xyz)
        noise_by_parent = noise.reshape(len(parent_xyz), children_per_parent, *noise.shape[1:])
        flow_states = self._create_flow(parent_xyz)(noise_by_parent).reshape(noise.shape)
        return ProposedStates(compute_residue_frames(parent_xyz.repeat(children_per_parent, axis=0)), flow_states)


class AnchoredProposal:
    """A Gaussian transition whose states are relative to the structure that the checkpoint stores.

    `raw` selects the reference solver.
    """

    def __init__(self, model: MarsFM, structure: Structure, *, raw: bool = False) -> None:
        self._model = model
        self._structure = structure
        self._raw = raw
        self._encoder = AnchoredStateEncoder(model, structure)

    def sample_from_input(self, generators: Generators) -> ProposedStates:
        """Return one state from each of `generators`."""
        return self.sample_from_parents(self._structure.xyz_angstrom[None], generators)

    def sample_from_parents(self, parent_xyz: Array, generators: Generators) -> ProposedStates:
        """Return children of `parent_xyz` (parents, residues, 14, 3). Each parent takes equally many `generators`."""
        encoder = self._encoder
        noise = draw_normal_noise(generators, len(self._structure), FLOW_STATE_SIZE)
        parent_states = encoder.encode(parent_xyz).repeat(len(generators) // len(parent_xyz), axis=0)
        conditioning = encoder.build_conditioning(parent_states[None])
        flow = FlowIntegrator(self._model, conditioning, use_reference_solver=self._raw)
        return ProposedStates(encoder.residue_frames, encoder.unscale_flow_states(flow(noise[None])[0]))
