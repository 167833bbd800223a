"""Assigners, loss terms and their weighted multi-task sum."""
