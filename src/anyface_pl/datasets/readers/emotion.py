"""Emotion datasets with custom formats: FER2013's CSV, RAF-DB and AffectNet's arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, override

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.readers.base import Reader
from anyface_pl.datasets.readers.matlab import encode_png
from anyface_pl.datasets.readers.table import TableReader
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, SourceItem
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, parse_floats

_AFFECTNET_SUFFIXES = {"emotion": "exp", "valence": "val", "arousal": "aro"}


class FerCsvReader(TableReader):
    """Reads a table whose column `pixels` contains a 48 x 48 grayscale image."""

    format_name: ClassVar[str | None] = None

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        for row_index, (location, row) in enumerate(self.read_rows(path, "pixels")):
            try:
                image = np.array(row.pop("pixels").split(), np.uint8).reshape(48, 48)
            except ValueError, OverflowError:
                raise UserError(
                    f"{location}: pixels must be 2,304 integers from 0 to 255. Correct that line."
                ) from None
            faces = Faces.from_arrays([MISSING_BOX])
            yield SourceItem(f"{row_index:05d}.png", encode_png(image), location, faces, row)


class RafDbReader(TableReader):
    """Reads the list of emotions, and each original image's box, landmarks and attributes."""

    format_name: ClassVar[str | None] = None

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        root = path.parent.parent
        for location, row in self.read_rows(path):
            stem, reference = Path(row["image"]).stem, f"Image/original/{row['image']}"
            row["split"] = stem.partition("_")[0]
            if (image := source.resolve_file(root, reference)) is None:
                yield SourceItem(reference, None, location, fields=row)
                continue
            box, landmarks = list(MISSING_BOX), None
            if box_path := source.resolve_file(
                root, f"Annotation/boundingbox/{stem}_boundingbox.txt"
            ):
                box = parse_floats(_read_tokens(box_path), str(box_path), 4)
            if attribute_path := source.resolve_file(
                root, f"Annotation/manual/{stem}_manu_attri.txt"
            ):
                tokens = _read_tokens(attribute_path)
                landmarks = parse_floats(tokens, str(attribute_path), 13)[:10]
                row |= dict(zip(("gender", "race", "age"), tokens[10:], strict=True))
            faces = Faces.from_arrays(box, landmarks=landmarks)
            yield SourceItem(source.get_relative_name(image), image, location, faces, row)


class AffectNetArrayReader(Reader):
    """Reads the 2021 release: ID_exp.npy, ID_val.npy, ID_aro.npy and ID_lnd.npy for each image."""

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        def load_array(suffix: str, shape: tuple[int, ...] = ()) -> np.ndarray:
            array_path = path.with_name(f"{fields['id']}_{suffix}.npy")
            try:
                return np.load(array_path).astype(float).reshape(shape)
            except (ValueError, EOFError) as error:
                raise UserError(f"{array_path} is corrupt ({error}). Download it again.") from None

        name, image = self.locate_image(source, path, fields | {"image": fields["id"]})
        row = {field: f"{load_array(suffix):g}" for field, suffix in _AFFECTNET_SUFFIXES.items()}
        faces = Faces.from_arrays([MISSING_BOX], landmarks=[load_array("lnd", (68, 2))])
        yield SourceItem(name, image, str(path), faces, row)


def _read_tokens(path: Path) -> list[str]:
    return [token for _, line in iter_nonblank_lines(path) for token in line.split()]
