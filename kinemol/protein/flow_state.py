"""The MarS-FM flow state: 21 numbers per residue.

They are the quaternion and the translation (Å) of a residue frame relative to a start structure, then (sin, cos) of
ω, φ, ψ and χ1 to χ4. A flow state has shape (..., residues, 21), and torsions have shape (..., residues, 7, 2).
"""

import numpy as np

from kinemol.protein.geometry import normalize_vectors
from kinemol.protein.quaternions import convert_matrix_to_quaternion, convert_quaternion_to_matrix
from kinemol.protein.residue_frames import ResidueFrames, build_atoms
from kinemol.utils.arrays import Array, DeviceArray, convert_to_float32, get_namespace

FLOW_STATE_SIZE = 21
RESIDUE_FRAME_SLOT_COUNT = 7
_QUATERNION_SLOTS = slice(0, 4)
_TRANSLATION_SLOTS = slice(4, RESIDUE_FRAME_SLOT_COUNT)


def get_flow_state_torsions(flow_state: DeviceArray) -> DeviceArray:
    """Return the (..., residues, 7, 2) torsions of `flow_state`."""
    return flow_state[..., RESIDUE_FRAME_SLOT_COUNT:].reshape(*flow_state.shape[:-1], 7, 2)


def pack_flow_state(quaternion: DeviceArray, translation: DeviceArray, torsions: DeviceArray) -> DeviceArray:
    """Concatenate (..., 4) `quaternion`, (..., 3) `translation` and (..., 7, 2) `torsions` as a float32 flow state."""
    components = [quaternion, translation, torsions.reshape(*translation.shape[:-1], 14)]
    return convert_to_float32(get_namespace(translation).concatenate(components, axis=-1))


def build_identity_flow_state(torsions: Array) -> Array:
    """Return the flow state of a structure with `torsions` relative to itself, which conditions the network."""
    batch_shape = torsions.shape[:-2]
    return pack_flow_state(np.broadcast_to([1.0, 0, 0, 0], (*batch_shape, 4)), np.zeros((*batch_shape, 3)), torsions)


def encode_flow_state(start: ResidueFrames, target: ResidueFrames, target_torsions: DeviceArray) -> DeviceArray:
    """Return the flow state of the residue frames `target` and `target_torsions`, relative to `start`."""
    quaternion = convert_matrix_to_quaternion(start.rotation.mT @ target.rotation)
    translation = get_namespace(quaternion).einsum("...ji,...j->...i", start.rotation, target.origin - start.origin)
    return pack_flow_state(quaternion, translation, target_torsions)


def decode_residue_frames(start: ResidueFrames, flow_state: DeviceArray) -> ResidueFrames:
    """Apply the rotations and translations of `flow_state` to the residue frames `start`."""
    rotation = start.rotation @ convert_quaternion_to_matrix(flow_state[..., _QUATERNION_SLOTS])
    translation = get_namespace(flow_state).einsum(
        "...ij,...j->...i", start.rotation, flow_state[..., _TRANSLATION_SLOTS]
    )
    return ResidueFrames(rotation, start.origin + translation)


def decode_flow_state(
    start: ResidueFrames, flow_state: DeviceArray, aatype: Array, is_d_residue: Array | bool = False
) -> DeviceArray:
    """Return the (..., residues, 14, 3) atoms in Å of `flow_state` relative to `start`.

    See `build_atoms` for `aatype` and `is_d_residue`.
    """
    residue_frames = decode_residue_frames(start, flow_state)
    return build_atoms(residue_frames, get_flow_state_torsions(flow_state), aatype, is_d_residue)


def normalize_flow_state_torsions(flow_state: DeviceArray) -> DeviceArray:
    """Return `flow_state` with each (sin, cos) pair scaled to length 1, which the original sampler does not do."""
    torsions = normalize_vectors(get_flow_state_torsions(flow_state))
    return pack_flow_state(flow_state[..., _QUATERNION_SLOTS], flow_state[..., _TRANSLATION_SLOTS], torsions)
