"""Unit tests of `kinemol.modeling.moljepa`."""
