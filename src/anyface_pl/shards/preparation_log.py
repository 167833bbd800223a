"""Counts of the missing images and the dropped or repaired labels of a source dataset."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class PreparationLog:
    """Counts for the manifest, which the producer of a dataset's entries updates as it runs.

    Attributes:
        missing_counts: Maps a split to the number of listed images that do not exist.
        notes: Maps a stable code to its count. A remark has the count 0.
        first_locations: Maps a code to the location of its first occurrence. Not serialized,
            because the manifest must not depend on the source's path.
    """

    missing_counts: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    first_locations: dict[str, str] = field(default_factory=dict)

    def record_issue(self, code: str, location: object = "", count: int = 1) -> None:
        """Add `count` occurrences of `code` at `location`. A count of 0 records nothing."""
        if count:
            self.notes[code] += int(count)
            self.first_locations.setdefault(code, str(location))

    def record_remark(self, code: str) -> None:
        """Record a note that applies to the entire dataset and has no count."""
        self.notes[code] = 0
