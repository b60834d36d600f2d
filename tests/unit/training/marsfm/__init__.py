"""Unit tests of `kinemol.training.marsfm`."""
