"""Tests of single modules, in directories that mirror the source."""
