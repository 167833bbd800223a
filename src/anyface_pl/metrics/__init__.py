"""Metrics for every task, the evaluator base class, and the results that evaluators return."""
