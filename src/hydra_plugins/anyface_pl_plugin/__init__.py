"""anyface_pl's Hydra plugins.

Hydra imports this package in every application, so it does not import anyface_pl.
"""
