"""Unit tests of `kinemol.report`."""
