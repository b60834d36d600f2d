"""Time persistence diagrams against flooder and gudhi's all-atom Alpha complex, in one run.

python benchmarks/homology.py ../shared/data [time_featurize] [time_complexes] [time_protein_sizes]
"""

from functools import partial
from typing import NamedTuple

import flooder
import numpy as np
import torch
from inputs import PROTEIN_137_RESIDUES_PATH
from timing import call_repeatedly, format_median_and_range, run_selected_benchmarks, time_interleaved

import kinemol
from kinemol.homology import diagrams, masked_flood


class PointCloud(NamedTuple):
    xyz: np.ndarray
    landmark_indices: np.ndarray
    residue_indices: np.ndarray


def read_point_cloud(source):
    structure = kinemol.read_structure(source)
    return PointCloud(structure.atoms_angstrom, structure.atom_index[:, 1], structure.atom_residue_indices)


def run_flooder(cloud):
    """Return flooder's unmasked Flood complex of `cloud`, with its persistence computed."""
    flooder.core.tl_dtypes_dict = {torch.float32: None}  # flooder reads this even without Triton
    points = torch.tensor(cloud.xyz, dtype=torch.float32)
    tree = flooder.flood_complex(points, points[cloud.landmark_indices], use_triton=False, return_simplex_tree=True)
    tree.compute_persistence()
    return tree


def time_featurize(data_directory):
    """Print the time per frame of `kinemol.featurize` and of flooder, on all threads."""
    ensemble = kinemol.sample(data_directory / PROTEIN_137_RESIDUES_PATH, 200, progress=False)
    fitted_features = kinemol.featurize(ensemble[:20])
    clouds = [read_point_cloud(ensemble[index]) for index in range(2)]
    seconds = time_interleaved(
        lambda: kinemol.featurize(ensemble, model=fitted_features), lambda: [run_flooder(cloud) for cloud in clouds]
    )
    featurize_ms, flooder_ms = (1000 * seconds / [len(ensemble), len(clouds)]).T
    print(f"Threads: {torch.get_num_threads()}")
    print(f"featurize, vectors included: {format_median_and_range(featurize_ms, ' ms')} per frame")
    print(
        f"flooder: {format_median_and_range(flooder_ms, ' ms')} per frame, "
        f"{format_median_and_range(flooder_ms / featurize_ms)} times featurize"
    )


def time_complexes(data_directory):
    """Print the time per frame of each complex on one thread, and the error of flooder's grid."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    cloud = read_point_cloud(data_directory / PROTEIN_137_RESIDUES_PATH)
    complex_names = ("mflood", "flood", "alpha")
    call_count = 30
    compute_diagrams = partial(diagrams, cloud.xyz, cloud.landmark_indices, cloud.residue_indices)
    jobs = [partial(call_repeatedly, partial(compute_diagrams, name), call_count) for name in complex_names]
    seconds = time_interleaved(*jobs, partial(run_flooder, cloud)) / [call_count, call_count, call_count, 1]
    torch.set_num_threads(thread_count)
    print("Threads: 1")
    for name, job_seconds in zip([*complex_names, "flooder"], seconds.T, strict=True):
        print(
            f"{name}: {format_median_and_range(1000 * job_seconds, ' ms')} per frame, "
            f"{format_median_and_range(job_seconds / seconds[:, 0])} times mflood"
        )
    exact_tree = masked_flood(cloud.xyz, cloud.landmark_indices)
    grid_tree = run_flooder(cloud)
    errors = [
        value - grid_tree.filtration(simplex)
        for simplex, value in exact_tree.get_simplices()
        if grid_tree.find(simplex)
    ]
    print(f"exact minus flooder's grid, over {len(errors)} simplices: {min(errors):.5f} to {max(errors):.3f} Å")


def append_inverted_copy(cloud):
    """Return `cloud` together with a point-inverted copy that is shifted along x."""
    shift = 2 * cloud.xyz.mean(axis=0) + [0.8 * np.ptp(cloud.xyz[:, 0]), 0, 0]
    return PointCloud(
        np.vstack([cloud.xyz, shift - cloud.xyz]),
        np.append(cloud.landmark_indices, cloud.landmark_indices + len(cloud.xyz)),
        np.append(cloud.residue_indices, cloud.residue_indices + len(cloud.landmark_indices)),
    )


def time_protein_sizes(data_directory):
    """Print the time per residue of masked Flood diagrams at 137 to 1,876 residues, which run on one thread."""
    paths = (PROTEIN_137_RESIDUES_PATH, "inputs/2src.pdb", "inputs/NRAS_BRAF_GDP_model_0.cif")
    clouds = [read_point_cloud(data_directory / path) for path in paths]
    clouds.append(append_inverted_copy(clouds[-1]))
    seconds = time_interleaved(*(partial(diagrams, *cloud) for cloud in clouds), repeats=9)
    for cloud, job_seconds in zip(clouds, seconds.T, strict=True):
        residue_count = len(cloud.landmark_indices)
        microseconds = 1e6 * job_seconds / residue_count
        print(f"{residue_count} residues: {format_median_and_range(microseconds, ' µs')} per residue")


if __name__ == "__main__":
    run_selected_benchmarks(time_featurize, time_complexes, time_protein_sizes)
