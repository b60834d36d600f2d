"""Refusing input that a checkpoint was not trained for."""

import numpy as np
from scipy.spatial import KDTree

from kinemol.configs.marsfm import MarsFMConfig
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.protein.structure import LOW_CONFIDENCE_MARK, Structure
from kinemol.utils.arrays import Array
from kinemol.utils.errors import DomainError

_TRAINING_REMEDY = "train one on your own trajectories with `kinemol train marsfm`"
_CONTACT_DISTANCE_ANGSTROM = 7.0
_OVERLAP_DISTANCE_ANGSTROM = 2.0


def validate_sampling_temperature(config: MarsFMConfig, model_name: str, temperature_kelvin: float) -> None:
    """Raise `DomainError`, naming `model_name`, unless `config` covers `temperature_kelvin`."""
    min_kelvin, max_kelvin = config.temperature_range_kelvin or (config.temperature_kelvin,) * 2
    if not min_kelvin <= temperature_kelvin <= max_kelvin:
        covered_range = f"{min_kelvin:g} K only" if min_kelvin == max_kelvin else f"{min_kelvin:g} to {max_kelvin:g} K"
        raise DomainError(
            f"{model_name} covers {covered_range}, not {temperature_kelvin:g} K.",
            f"Give such a temperature in kelvin, or for another model {_TRAINING_REMEDY}.",
            parameter="temperature_kelvin",
        )


def validate_sampling_structure(config: MarsFMConfig, model_name: str, structure: Structure) -> None:
    """Raise `DomainError`, naming `model_name`, unless `config` covers the sequence, size and fold of `structure`."""
    if config.sequences is not None and structure.sequence not in config.sequences:
        raise DomainError(
            f"{model_name} knows only the sequences that it was trained on, and that of {structure.name} is not among "
            "them.",
            f"Use marsfm-native for any folded protein, or for another model {_TRAINING_REMEDY}.",
            parameter="model",
        )
    _validate_size(config, model_name, structure)
    contact_pairs = KDTree(structure.frames.origin).query_pairs(_CONTACT_DISTANCE_ANGSTROM, output_type="ndarray")
    _validate_no_overlap(structure, contact_pairs)
    if config.source == "elastic":
        _validate_folded(model_name, structure, contact_pairs)


def _validate_size(config: MarsFMConfig, model_name: str, structure: Structure) -> None:
    residue_count = len(structure)
    min_count, max_count = (config.crop,) * 2 if config.abs_pos_emb else (config.min_residues, config.max_residues)
    if residue_count < min_count:
        raise DomainError(
            f"{structure.name} is too short for {model_name}, which needs {min_count} residues "
            f"and got {residue_count}.",
            f"For a model of such a peptide, {_TRAINING_REMEDY}.",
            parameter="structure",
        )
    if residue_count > max_count:
        raise DomainError(
            f"{structure.name} has {residue_count} residues, and {model_name} takes at most {max_count}.",
            "Select fewer chains with $chains.",
            parameter="chains",
        )
    segment_count = structure.segment_ids[-1] + 1
    if config.single_chain and segment_count > 1:
        raise DomainError(
            f"{model_name} takes one unbroken chain, and {structure.name} has {segment_count} segments.",
            "Select one chain with $chains and model its gaps, or use marsfm-native.",
            parameter="chains",
        )


def _validate_no_overlap(structure: Structure, contact_pairs: Array) -> None:
    distances = np.linalg.norm(np.diff(structure.frames.origin[contact_pairs], axis=1)[:, 0], axis=1)
    if (distances < _OVERLAP_DISTANCE_ANGSTROM).sum() > max(2, len(structure) / 20):
        first_label, second_label = map(structure.format_residue_label, contact_pairs[distances.argmin()])
        raise DomainError(
            f"In {structure.name}, residues lie on top of each other, such as {first_label} and {second_label}.",
            "Select one copy with $chains.",
            parameter="chains",
        )


def _validate_folded(model_name: str, structure: Structure, contact_pairs: Array) -> None:
    has_nonlocal_contact = np.zeros(len(structure), dtype=bool)
    has_nonlocal_contact[contact_pairs[contact_pairs[:, 1] - contact_pairs[:, 0] > 2]] = True
    folded_count = (has_nonlocal_contact & (structure.residue_marks != LOW_CONFIDENCE_MARK)).sum()
    if folded_count < min(len(structure) / 5, 20):
        raise DomainError(
            f"{structure.name} has no folded part with confident coordinates, and {model_name} samples around a fold.",
            f"For a disordered chain, {_TRAINING_REMEDY}.",
            parameter="structure",
        )


def validate_simulation_input(model: CGSchNet, trace: Structure, temperature_kelvin: float | None) -> None:
    """Raise `DomainError` unless `trace` is one unbroken chain that `model` knows, at the model's temperature.

    A `temperature_kelvin` of None stands for the model's own.
    """
    config = model.config
    if trace.segment_ids[-1] > 0 and trace.sequence in (config.sequences or [trace.sequence]):
        raise DomainError(
            f"{trace.name} has a gap or several chains, and a force field takes one unbroken chain.",
            parameter="structure",
        )
    if len(trace.chains) > 1 and set(trace.sequences.values()) & set(config.sequences or ()):
        raise DomainError(
            f"{trace.name} has several chains, and a force field takes one.",
            "Select it with $chains.",
            parameter="chains",
        )
    model.get_bead_type_ids(trace.sequence)  # refuses an unknown sequence
    if temperature_kelvin not in (None, config.temperature_kelvin):
        raise DomainError(
            f"{model.name_or_path} is a free energy at {config.temperature_kelvin:g} K, and does not hold at "
            f"{temperature_kelvin:g} K.",
            "For another temperature, train on MD at that temperature with `kinemol train cgschnet`.",
            parameter="temperature_kelvin",
        )
