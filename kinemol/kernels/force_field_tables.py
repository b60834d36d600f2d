"""The arrays of a tabulated CGSchNet, as the kernels read them."""

from typing import NamedTuple

from kinemol.utils.arrays import Array


class SchNetTables(NamedTuple):
    """The network's weights for one chain. Rows and widths are padded with zeros to whole tiles.

    Matrices have the layout of `pack_weight_panels`. Each layer has three: source, mix and update.
    """

    splines: Array  # (layers, intervals + 3, width) coefficients of uniform cubic B-splines
    embedded: Array  # (rows, width) bead embeddings
    first_source: Array  # (rows, width) output of the first source matrix, which is constant without twist
    twist: Array  # (beads, 2, width) embeddings of the signed volumes, or empty
    forward: Array  # (layers, 3) matrices
    backward: Array  # their transposes
    biases: Array  # (layers, 3, width)
    head_forward: Array  # the matrix of the head's hidden layer
    head_backward: Array  # its transpose
    head_bias: Array  # (head width,)
    readout: Array  # (head width,) weights from the hidden layer to a bead's energy


class PriorTables(NamedTuple):
    """The prior parameters of each term of one chain, in kcal/mol and Å."""

    bonds: Array  # (beads - 1, 2): stiffness and rest length
    angles: Array  # (beads - 2, 2): coefficients of -ln(1 + cos θ) and -ln(1 - cos θ)
    dihedrals: Array  # (beads - 3, order, 2): cosine and sine coefficients
    repulsion: Array  # (beads,): the product of two values is the pair's coefficient of r⁻⁶
    cutoff: float  # of the repulsion and the network
