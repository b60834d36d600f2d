"""The ensemble sampler, which combines a source distribution, the frame decoder and a sampling scheme."""

from collections.abc import Iterator

import numpy as np

from kinemol.inference import domain_validation
from kinemol.inference.sampling.frame_decoder import FrameDecoder
from kinemol.inference.sampling.projection import GeometryProjection
from kinemol.inference.sampling.proposals import AnchoredProposal, ElasticProposal, GaussianProposal
from kinemol.inference.sampling.schemes import ChainScheme, IndependentScheme, SamplingScheme, TreeScheme
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.protein import residue_constants
from kinemol.protein.structure import Structure
from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import Array, convert_to_numpy
from kinemol.utils.device import supports_triton

_MIN_FRAMES_PER_CHUNK = 8
_RESIDUES_PER_CHUNK = 1 << 15
_RESIDUES_PER_CPU_BATCH = 1 << 12  # a batch's activations should stay in the cache
_ACTIVATIONS_PER_GPU_BATCH = 3 << 22  # residues × embed_dim
_MAX_RESIDUES_PER_GPU_BATCH = 1 << 18  # bounds the memory of the projection's neighbour lists


def _select_batch_size(model: MarsFM, residue_count: int) -> int:
    """Return how many frames pass through the network together."""
    batch_residue_count = _RESIDUES_PER_CPU_BATCH
    if model.device.type != "cpu":
        batch_residue_count = min(_ACTIVATIONS_PER_GPU_BATCH // model.config.embed_dim, _MAX_RESIDUES_PER_GPU_BATCH)
    return max(1, batch_residue_count // residue_count)


class EnsembleSampler:
    """Draws conformations of one structure, a chunk at a time.

    Args:
        model: The flow model, on the device that runs it.
        structure: The input conformation.
        temperature_kelvin: Within the model's range. The default is the model's own.
        raw: Skip the geometry projection, and use the reference solver.

    Attributes:
        structure: The input as it is sampled: without ligands, if the model has the Gaussian source.
        invalid_frame_indices: The frames of the last run in which the projection left a clash or a strained bond.

    Raises:
        DomainError: If `structure` or `temperature_kelvin` lies outside what `model` was trained for.
    """

    def __init__(
        self, model: MarsFM, structure: Structure, temperature_kelvin: float | None = None, *, raw: bool = False
    ) -> None:
        config = model.config
        model_name = model.name_or_path or "This model"
        self.model = model
        self.temperature_kelvin = config.temperature_kelvin if temperature_kelvin is None else temperature_kelvin
        self.invalid_frame_indices: list[int] = []
        domain_validation.validate_sampling_temperature(config, model_name, self.temperature_kelvin)
        domain_validation.validate_sampling_structure(config, model_name, structure)

        batch_size = _select_batch_size(model, len(structure))
        self.scheme: SamplingScheme
        if config.source == "elastic":
            geometry_device = model.device if supports_triton(model.device) else None
            elastic = ElasticProposal(model, structure, self.temperature_kelvin, batch_size, geometry_device, raw=raw)
            projection = None if raw else GeometryProjection(structure, elastic.source.rmsf_angstrom)
            decoder = FrameDecoder(structure, projection, normalize_torsions=True)
            chunk_size = max(_MIN_FRAMES_PER_CHUNK, _RESIDUES_PER_CHUNK // len(structure), batch_size)
            self.scheme = IndependentScheme(elastic, decoder, chunk_size)
        else:
            structure = structure.remove_ligands(f"Removed, because {model_name} models the protein alone")
            proposal = (AnchoredProposal if config.anchored else GaussianProposal)(model, structure, raw=raw)
            projection = None if raw else GeometryProjection(structure)
            decoder = FrameDecoder(structure, projection, normalize_torsions=not raw)
            if config.burn_in:
                self.scheme = ChainScheme(proposal, decoder, batch_size, config.burn_in, config.frames_per_chain)
            else:
                self.scheme = TreeScheme(proposal, decoder, batch_size, config.first_generation)
        self.structure = structure

    def iterate_frames(self, frame_count: int, seed: int) -> Iterator[Array]:
        """Yield `frame_count` frames in chunks of (frames, atoms, 3), in Å.

        They are superposed on the input by its trusted Cα atoms. A frame depends on `seed` and on its index, not on
        the other frames of its chunk.
        """
        structure = self.structure
        fit_atom_indices = structure.atom_index[structure.superposition_mask, residue_constants.CA]
        self.invalid_frame_indices = []
        first_index = 0
        for atoms, is_valid in self.scheme.iterate_chunks(frame_count, seed):
            self.invalid_frame_indices += (first_index + np.flatnonzero(~is_valid)).tolist()
            first_index += len(atoms)
            yield convert_to_numpy(superpose_coordinates(atoms, structure.atoms_angstrom, fit_atom_indices))
