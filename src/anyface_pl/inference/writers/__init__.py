"""Writers of prediction outputs."""
