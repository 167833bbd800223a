"""Assigners, which select the positive priors of each ground-truth face."""
