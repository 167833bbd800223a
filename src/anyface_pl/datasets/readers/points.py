"""One text file of landmarks for each image: .pts (300W, FG-NET, AnimalWeb) and .cat."""

from collections.abc import Iterator
from pathlib import Path
from typing import override

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.readers.base import Reader
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, SourceItem
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, parse_floats, reshape_landmarks


class PointsReader(Reader):
    """Reads a landmark count, alone or as `n_points: N`, followed by that many x y pairs.

    The count may be missing, as in some copies of AFW. The scheme then checks the length.
    """

    files: str = "*.pts"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        values: list[float] = []
        for location, line in iter_nonblank_lines(path):
            if not line.lower().startswith("version"):
                values += parse_floats(line.rpartition(":")[2].strip("{}").split(), location)
        has_count = len(values) % 2 == 1
        coordinates = values[1:] if has_count else values
        if not coordinates or (has_count and len(coordinates) != 2 * values[0]):
            raise UserError(
                f"{path} must contain a count followed by that many x y pairs, but it has "
                f"{len(values)} numbers. Correct the file."
            )
        name, image = self.locate_image(source, path, fields | {"image": path.stem})
        faces = Faces.from_arrays([MISSING_BOX], landmarks=[reshape_landmarks(coordinates)])
        yield SourceItem(name, image, str(path), faces)
