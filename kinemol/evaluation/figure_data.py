"""The arrays that the evaluation report plots."""

from typing import Any

from kinemol.evaluation.comparison import ComparisonResult, concatenate_geometry_frames
from kinemol.evaluation.ensemble_summary import VIEWER_FRAME_COUNT, EnsembleSummary
from kinemol.metrics.stereochemistry import compute_ramachandran_histogram
from kinemol.protein import residue_constants
from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import select_evenly_spaced_indices

_MAX_PLOTTED_FRAME_COUNT = 50_000
_PANELS_PER_FIGURE = 2
_SERIES_LABELS = {
    "rg": "Radius of gyration (Å)",
    "fnc": "Fraction of native contacts",
    "ssf": "Fraction in helices and strands",
    "rmsd": "Cα RMSD to the native structure (Å)",
}


def build_figure_data(result: ComparisonResult) -> dict[str, Any]:
    """Return the variables of the evaluation template for `result`. "tics" and "rama" are None if undefined."""
    structure = result.structure
    ensemble = result.scoring_input.ensemble
    reference = result.scoring_input.reference
    generated_frames = concatenate_geometry_frames(result.measurements.generated)
    viewer_indices = select_evenly_spaced_indices(len(generated_frames), VIEWER_FRAME_COUNT)
    viewer_frames = superpose_coordinates(
        generated_frames[viewer_indices][:, structure.atom_mask],
        structure.atoms_angstrom,
        structure.atom_index[:, residue_constants.CA],
    )
    panels = [
        (label, [ensemble.series[name], reference.series[name]])
        for name, label in _SERIES_LABELS.items()
        if name not in result.scores.missing_reasons
    ]
    tics = None
    if result.projection is not None:
        tics = {}
        for label, observables in (("Ensemble", ensemble), ("Reference", reference)):
            plotted_indices = select_evenly_spaced_indices(len(observables), _MAX_PLOTTED_FRAME_COUNT)
            tics[label] = result.projection.project_cached(observables)[plotted_indices]
    ramachandran_histograms = None
    if result.metrics["ramachandran_outside"] is not None:
        reference_frames = concatenate_geometry_frames(result.measurements.reference)
        ramachandran_histograms = {
            "Ensemble": compute_ramachandran_histogram(structure, generated_frames),
            "Reference": compute_ramachandran_histogram(structure, reference_frames),
        }
    return {
        "motion": EnsembleSummary(structure, ensemble.calpha_xyz[:1], viewer_frames, ensemble.rmsf_angstrom),
        "reference_rmsf": reference.rmsf_angstrom,
        "distributions": [
            dict(panels[index : index + _PANELS_PER_FIGURE]) for index in range(0, len(panels), _PANELS_PER_FIGURE)
        ],
        "tics": tics,
        "rama": ramachandran_histograms,
    }
