"""Which conformation is the parent of each frame."""

from dataclasses import replace

import numpy as np

import kinemol
from kinemol.inference.sampling.frame_decoder import FrameDecoder
from kinemol.inference.sampling.proposals import GaussianProposal
from kinemol.inference.sampling.schemes import TreeScheme, count_children_per_parent


def test_tree_has_paper_shape():
    assert count_children_per_parent(500, 0.4).tolist() == [2] * 100 + [1] * 100
    assert count_children_per_parent(500, 1.0).tolist() == [0] * 500


def test_tree_has_exact_frame_count():
    for frame_count in range(1, 60):
        child_counts = count_children_per_parent(frame_count, 0.4)
        assert len(child_counts) + child_counts.sum() == frame_count


def test_child_starts_from_its_parent(chignolin_path, golden_model):
    structure = kinemol.read_structure(chignolin_path)
    golden_model.config.solver_steps = 2
    decoder = FrameDecoder(structure, projection=None, normalize_torsions=True)
    scheme = TreeScheme(GaussianProposal(golden_model, structure), decoder, batch_size=400, parent_fraction=0.4)
    frames = np.concatenate([chunk.atoms for chunk in scheme.iterate_chunks(5, seed=3)])
    for child_index, parent_index in ((2, 0), (3, 0), (4, 1)):
        parent = replace(structure, xyz_angstrom=structure.to_atom14(frames[parent_index]))
        proposed = GaussianProposal(golden_model, parent).sample_from_input([np.random.default_rng([3, child_index])])
        np.testing.assert_allclose(decoder.decode_states(proposed, []).atoms[0], frames[child_index], atol=1e-2)
