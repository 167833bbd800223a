"""LFW: one directory for each person, and the image pairs of the verification protocol."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import override

from pydantic import Field

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.base import Reader
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, SourceItem
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, parse_floats

_FOLD_COUNT = 10


class LfwReader(Reader):
    """Stores each pair with its first image, as its fold index and the second image's name.

    Attributes:
        pairs: The name of the pairs file.
        people: For each split, the name of the file that lists its people. By default every
            image is in `test`.
    """

    files: str = r"{person}/*_{number:\d{4}}.{:jpg|png}"
    pairs: str
    people: dict[str, str] = Field(default={})

    @override
    def iter_items(self, source: SourceDirectory) -> Iterator[SourceItem]:
        files = source.find_files(self.files)
        images_by_stem = {path.stem.lower(): (path, fields) for path, fields in files}
        if not images_by_stem:
            return
        split_by_person = {
            line.split()[0].lower(): split
            for split, file_name in self.people.items()
            for _, line in iter_nonblank_lines(_find_required_file(source, file_name))
        }
        pairs_by_stem = defaultdict(list)
        missing_locations: dict[str, str] = {}
        for location, fold_index, stems in _iter_pairs(_find_required_file(source, self.pairs)):
            if missing_stems := [stem for stem in stems if stem not in images_by_stem]:
                source.log.record_issue(Note.PAIR_DROPPED, location)
                missing_locations |= dict.fromkeys(missing_stems, location)
            else:
                second_name = source.get_relative_name(images_by_stem[stems[1]][0])
                pairs_by_stem[stems[0]].append((fold_index, second_name))
        for stem, location in missing_locations.items():
            split = split_by_person.get(stem.rpartition("_")[0], "test")
            yield SourceItem(stem, None, location, fields={"split": split})
        for stem, (path, fields) in images_by_stem.items():
            split = split_by_person.get(fields["person"].lower(), "") if self.people else "test"
            if split:
                yield SourceItem(
                    source.get_relative_name(path),
                    path,
                    str(path),
                    Faces.from_arrays([MISSING_BOX]),
                    fields | {"split": split},
                    pairs=pairs_by_stem[stem],
                )


def _find_required_file(source: SourceDirectory, name: str) -> Path:
    for path, _ in source.find_files(name):
        return path
    raise UserError(f"{source.root} has no {name}. Download it from LFW's page to that directory.")


def _iter_pairs(path: Path) -> Iterator[tuple[str, int, tuple[str, str]]]:
    """Yield each pair's location, fold index and image stems.

    The header is `fold_count pairs_per_class`, or only `pairs_per_class`, in which case the pairs
    are assigned to ten folds in rotation.
    """
    lines = iter_nonblank_lines(path)
    location, header_line = next(lines, (str(path), ""))
    header = parse_floats(header_line.split(), location, 1, 2)
    if min(header) < 1:
        raise UserError(f"{location}: the counts in the header {header_line!r} must be positive.")
    for pair_index, (location, line) in enumerate(lines):
        cells = line.lower().split()
        if len(cells) == 3:
            cells.insert(2, cells[0])
        if len(cells) != 4 or not (cells[1] + cells[3]).isdecimal():
            raise UserError(f"{location}: expected `name i j` or `name i other_name j`.")
        has_folds = len(header) == 2
        fold_index = pair_index // int(2 * header[1]) if has_folds else pair_index % _FOLD_COUNT
        stems = f"{cells[0]}_{int(cells[1]):04d}", f"{cells[2]}_{int(cells[3]):04d}"
        yield location, fold_index, stems
