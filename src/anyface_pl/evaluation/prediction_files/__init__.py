"""Readers of other detectors' prediction files."""
