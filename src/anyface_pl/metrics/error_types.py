"""The error types of TIDE (Bolya, Foley, Hays and Hoffman, 2020) that apply to a single class."""

ERROR_TYPES = ("missed", "localization", "duplicate", "background")
UNCORRECTED_AP = "ap50_uncorrected"
"""AP at IoU 0.5, computed from the same score bins as the corrected APs."""


def format_corrected_ap_name(error_type: str) -> str:
    """Return the name of the statistic for AP at IoU 0.5 with `error_type` corrected."""
    return f"ap50_without_{error_type}"
