"""Evaluation of a detector, or of another detector's prediction files, on a prepared dataset."""
