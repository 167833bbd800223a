"""Comparison of finished runs and evaluations: tables, intervals, plots and a W&B dashboard."""
