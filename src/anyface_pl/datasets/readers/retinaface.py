"""The label lists of RetinaFace (label.txt) and SCRFD (labelv2.txt)."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple, override

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.datasets.format_detection import detect_file_format
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.base import Reader, add_split_field
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, parse_floats, reshape_landmarks

_HEADER = re.compile(r"#\s*(?P<name>.*?)(?:\s+(?P<width>\d+)\s+(?P<height>\d+))?")


class ListedFace(NamedTuple):
    """One row of a list.

    Attributes:
        location: The file and line.
        box: x1, y1, x2, y2 in pixels.
        landmarks: Five x y pairs in pixels, where -1 -1 is a missing point.
        ignore: SCRFD's ignore flag.
    """

    location: str
    box: list[float]
    landmarks: list[float]
    ignore: bool


class ListedImage(NamedTuple):
    """One header of a list, with its rows. `size` is the width and height in SCRFD's header."""

    location: str
    name: str
    size: tuple[float, float] | None
    faces: list[ListedFace]


class RetinaFaceReader(Reader):
    """Reads `# path` headers, each followed by rows of a box and optionally five landmarks."""

    format_name: ClassVar[str | None] = "retinaface"
    files: str = "*.txt"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        is_label_file = source.label_file or path.stem.lower() in ("label", "labelv2")
        if not is_label_file and detect_file_format(path) != self.format_name:
            return
        if not any(image.faces for image in iter_listed_images(path)):  # WIDER FACE's test list.
            source.log.record_issue(Note.FILE_WITHOUT_ANNOTATIONS, path)
            return
        fields = add_split_field(fields, path)
        for location, reference, size, faces in iter_listed_images(path):
            name, image = self.search_image(source, path, fields | {"image": reference})
            item = SourceItem(name, image, location, fields=dict(fields), declared_size=size)
            landmarks = reshape_landmarks([value for face in faces for value in face.landmarks])
            item.faces = Faces.from_arrays(
                [face.box for face in faces],
                landmarks=landmarks.reshape(-1, FIVE.landmark_count, 2),
                ignore=[face.ignore for face in faces],
            )
            item.face_rows, item.scheme = [(face.location, {}) for face in faces], FIVE
            source.log.record_issue(Note.BACKGROUND_EMPTY_LABELS, location, not faces)
            yield item


def iter_listed_images(path: Path) -> Iterator[ListedImage]:
    """Parse RetinaFace's `# path` with `x y w h` rows, or SCRFD's `# path W H` with corner rows."""
    image = None
    for location, line in iter_nonblank_lines(path):
        if header := _HEADER.fullmatch(line):
            if image:
                yield image
            size = (float(header["width"]), float(header["height"])) if header["width"] else None
            image = ListedImage(location, header["name"].replace("\\", "/"), size, [])
        elif image is None:
            raise UserError(f"{location}: expected a header `# path/to/image.jpg`. Add it.")
        else:
            image.faces.append(_parse_face(line, location, has_corners=image.size is not None))
    if image:
        yield image


def _parse_face(line: str, location: str, *, has_corners: bool) -> ListedFace:
    values = parse_floats(line.split(), location, 4, 5, 19, 20)
    x, y, x2_or_width, y2_or_height = values[:4]
    box = values[:4] if has_corners else [x, y, x + x2_or_width, y + y2_or_height]
    landmarks = [-1.0] * 2 * FIVE.landmark_count
    for index, start in enumerate(range(4, len(values) - 2, 3)):
        if values[start + 2] >= 0:  # The flag is 0 if visible, 1 if occluded and -1 if missing.
            landmarks[2 * index : 2 * index + 2] = values[start : start + 2]
    ignore = has_corners and len(values) == 5 and math.isclose(values[4], 1)
    return ListedFace(location, box, landmarks, ignore)
