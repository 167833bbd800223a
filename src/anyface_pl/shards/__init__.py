"""Prepared datasets: WebDataset tar shards with an index, and deterministic sampling from them."""
