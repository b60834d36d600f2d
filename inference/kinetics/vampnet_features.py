"""Applying a trained VAMPNet to homology vectors."""

import torch

from kinemol.homology.structure_elements import StructureElements
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.utils.arrays import Array

_FRAMES_PER_BATCH = 8192


def get_structure_elements(vampnet: VAMPNet) -> StructureElements:
    """Return the structure elements that the input vectors of `vampnet` must be computed with."""
    buffers = (vampnet.centres, vampnet.widths, vampnet.thresholds)
    return StructureElements().set_arrays(*(buffer.cpu().numpy() for buffer in buffers))


@torch.no_grad()
def apply_vampnet(model: VAMPNet, vectors: Array) -> Array:
    """Return the outputs of `model`, (frames, outputs), for homology `vectors` with shape (frames, features)."""
    batches = torch.from_numpy(vectors).split(_FRAMES_PER_BATCH)
    return torch.cat([model(batch.to(model.device)).cpu() for batch in batches]).numpy()
