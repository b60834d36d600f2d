"""Distinguishing a predicted model's pLDDT from experimental B-factors."""

import numpy as np
from scipy.spatial import KDTree

from kinemol.io.structure_parser import ParsedStructureFile
from kinemol.protein.structure import LOW_CONFIDENCE_PLDDT
from kinemol.utils.arrays import Array

_EXPERIMENTAL_METHOD_KEYWORDS = ("DIFFRACTION", "NMR", "ELECTRON")
_PACKING_RADIUS_ANGSTROM = 10.0
_MIN_PACKING_CORRELATION = 0.15


def read_plddt(parsed_file: ParsedStructureFile, b_factors: Array, calpha_xyz: Array) -> Array | None:
    """Return `b_factors` as pLDDT from 0 to 100, or None if the column holds something else.

    Many predictors write no header. Their files are still recognisable: pLDDT is high in the densely packed core,
    where B-factors are low.

    Args:
        parsed_file: The file, for its header.
        b_factors: The B-factor column of the Cα atoms, with shape (residues,).
        calpha_xyz: Their coordinates in Å, with shape (residues, 3).
    """
    method = dict(parsed_file.models.info).get("_exptl.method", "").upper()
    if parsed_file.models.resolution > 0 or any(keyword in method for keyword in _EXPERIMENTAL_METHOD_KEYWORDS):
        return None
    if b_factors.min() <= 0 or b_factors.max() > 100 or np.ptp(b_factors) == 0:
        return None
    plddt = b_factors * 100 if b_factors.max() <= 1 else b_factors
    if parsed_file.mentions_predictor:
        return plddt
    neighbour_counts = KDTree(calpha_xyz).query_ball_point(calpha_xyz, _PACKING_RADIUS_ANGSTROM, return_length=True)
    correlates_with_packing = (
        np.ptp(neighbour_counts) > 0 and np.corrcoef(plddt, neighbour_counts)[0, 1] > _MIN_PACKING_CORRELATION
    )
    return plddt if plddt.max() > LOW_CONFIDENCE_PLDDT and correlates_with_packing else None
