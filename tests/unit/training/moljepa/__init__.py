"""Tests of kinemol.training.moljepa."""
