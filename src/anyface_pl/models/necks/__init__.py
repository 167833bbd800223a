"""Necks, which fuse the levels of a feature pyramid and preserve their strides."""
