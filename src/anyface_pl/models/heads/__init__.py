"""Heads, which predict raw outputs for every prior and decode them."""
