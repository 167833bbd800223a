"""Landmark datasets in MATLAB files: 300W-LP, AFLW2000 and COFW."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import override

import numpy as np
from PIL import Image

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.readers.base import Reader
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, SourceItem

_YAW_BIN_DEGREES = 30
_COFW_LANDMARK_COUNT = 29


def load_mat_variables(path: Path, *names: str) -> list[np.ndarray]:
    """Return the named variables of a MATLAB file older than version 7.3."""
    from scipy.io import loadmat  # Slow to import, and few datasets need it.

    try:
        variables = loadmat(path, variable_names=names)
        return [variables[name] for name in names]
    except Exception as error:  # SciPy raises many exception types for a corrupt file.
        raise UserError(
            f"{path} is not a MATLAB file with the variables {', '.join(names)} ({error!r}). "
            "Download it again."
        ) from None


def encode_png(image: np.ndarray) -> bytes:
    """Encode an (H, W) or (H, W, 3) uint8 image losslessly, for sources that store raw pixels."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


class MatReader(Reader):
    """Reads a .mat file beside each image. The field "yaw" is 0-30, 30-60 or 60-90 degrees.

    Attributes:
        key: The variable whose first two rows are the landmarks' x and y.
    """

    files: str = "*.mat"
    key: str

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        coordinates, pose = load_mat_variables(path, self.key, "Pose_Para")
        yaw_degrees = abs(np.degrees(pose[0, 1]))
        bin_start = min(int(yaw_degrees // _YAW_BIN_DEGREES), 2) * _YAW_BIN_DEGREES
        name, image = self.locate_image(source, path, fields | {"image": path.stem})
        faces = Faces.from_arrays([MISSING_BOX], landmarks=coordinates[:2].T[None])
        yaw_field = {"yaw": f"{bin_start}-{bin_start + _YAW_BIN_DEGREES}"}
        yield SourceItem(name, image, str(path), faces, yaw_field)


class CofwReader(Reader):
    """Reads images and 29 landmarks from one version 7.3 file. Occluded ones are included."""

    files: str = "COFW_{split:train|test}_color.mat"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        import h5py  # Slow to import, and only this dataset needs it.

        try:
            with h5py.File(path) as file:
                suffix = "Tr" if "IsTr" in file else "T"
                shapes, boxes = file[f"phis{suffix}"][()].T, file[f"bboxes{suffix}"][()].T
                for index, image_reference in enumerate(file[f"Is{suffix}"][0]):
                    x, y, width, height = boxes[index]
                    # Coordinates are one-based and inclusive.
                    box = [x, y, x + width - 1, y + height - 1]
                    landmarks = shapes[index, : 2 * _COFW_LANDMARK_COUNT].reshape(2, -1).T
                    yield SourceItem(
                        f"{path.stem}/{index + 1}.png",
                        encode_png(np.ascontiguousarray(file[image_reference][()].T)),
                        f"{path}, image {index + 1}",
                        Faces.from_arrays(box, landmarks=[landmarks]),
                    )
        except (OSError, KeyError) as error:
            raise UserError(f"{path} is not a COFW file ({error}). Download it again.") from None
