"""Persistent homology of conformations: complexes, their diagrams, and vectors of a fixed length."""

from kinemol.homology.complexes import diagrams, masked_flood
from kinemol.homology.structure_elements import StructureElements
from kinemol.utils.complex_names import COMPLEXES

__all__ = ["COMPLEXES", "StructureElements", "diagrams", "masked_flood"]
