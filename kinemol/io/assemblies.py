"""The biological assemblies that a structure file declares."""

import gemmi
import numpy as np
from scipy.sparse.csgraph import connected_components

from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError


def build_assembly(models: gemmi.Structure, assembly_name: str, file_name: str) -> gemmi.Model:
    """Build the assembly `assembly_name` of the first of `models`. Symmetry copies get new chain names.

    Raises:
        InvalidParameterError: If the file `file_name` does not declare that assembly.
    """
    for assembly in models.assemblies:
        if assembly.name == assembly_name:
            models.merge_chain_parts()
            return gemmi.make_assembly(assembly, models[0], gemmi.HowToNameCopiedChain.Short)
    declared_names = ", ".join(assembly.name for assembly in models.assemblies)
    raise InvalidParameterError(
        f"{file_name} has no assembly {assembly_name}.",
        f"It declares {declared_names}." if declared_names else "It declares none; select chains with $chains.",
        parameter="assembly",
    )


def assign_assembly_ids(models: gemmi.Structure, chain_ids: Array, subchain_ids: Array) -> Array:
    """Return an id for each residue, which is equal within an assembly and across overlapping assemblies.

    A chain that no assembly lists is not known to be a crystal neighbour, so it joins every assembly.

    Args:
        models: The parsed file.
        chain_ids: The author chain id of each residue.
        subchain_ids: The mmCIF `label_asym_id` of each residue.
    """
    if not models.assemblies:
        return np.zeros(len(chain_ids), dtype=int)
    membership = np.zeros((len(models.assemblies), len(chain_ids)), dtype=bool)
    for is_member, assembly in zip(membership, models.assemblies, strict=True):
        for generator in assembly.generators:
            is_member |= np.isin(chain_ids, list(generator.chains)) | np.isin(subchain_ids, list(generator.subchains))
    membership |= ~membership.any(axis=0)
    _, component_ids = connected_components(membership @ membership.T)
    return component_ids[membership.argmax(axis=0)]


def list_symmetry_assemblies(models: gemmi.Structure) -> list[str]:
    """Return the names of the assemblies of `models` that need symmetry copies of the stored coordinates."""
    return [
        assembly.name
        for assembly in models.assemblies
        if any(len(generator.operators) > 1 for generator in assembly.generators)
    ]
