"""LightningModules, LightningDataModules, callbacks and loggers."""
