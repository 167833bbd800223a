"""Logged keys that training, the search and the W&B dashboard share."""

# The x axis of every chart. W&B's own step counter restarts when an offline run is resumed.
STEP_KEY = "trainer/global_step"
# The dev metric that ranks checkpoints and search trials.
SELECTION_KEY = "dev/selection"


def format_swept_key(key: str) -> str:
    """Return the name of a swept config key in the W&B config, where a dot would mean nesting."""
    return key.replace(".", "_")
