"""Unit tests of `kinemol.modeling.marsfm`."""
