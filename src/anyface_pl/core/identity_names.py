"""The values of the `name` attribute that identification reserves for faces without a match."""

UNKNOWN_NAME = "unknown"
NOT_REAL_NAME = "not a real face"
RESERVED_NAMES = (UNKNOWN_NAME, NOT_REAL_NAME)
