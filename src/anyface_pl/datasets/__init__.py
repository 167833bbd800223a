"""Conversion of source datasets, in their native formats, to shards."""
