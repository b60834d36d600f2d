"""Tests of kinemol.inference.forecasting."""
