"""Unit tests of `kinemol.training`."""
