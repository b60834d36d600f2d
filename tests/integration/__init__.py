"""Tests of whole jobs, run in the test process."""
