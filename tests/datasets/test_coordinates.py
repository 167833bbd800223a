import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from anyface_pl.core.image_io import decode_image
from anyface_pl.datasets.notes import Note
from tests.datasets.dataset_factories import make_voc_xml


def make_marked_image(mode="RGB", image_format="JPEG", orientation=1):
    """Return a black image whose raw pixels are white within the box 10, 20, 50, 60."""
    pixels = np.zeros((100, 200), np.uint8)
    pixels[20:60, 10:50] = 255
    if mode == "I;16":
        image = Image.fromarray(pixels.astype(np.uint16) + 29000)
    else:
        image = Image.fromarray(pixels).convert(mode)
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(buffer, image_format, exif=exif)
    return buffer.getvalue()


def find_white_box(dataset):
    record, image_bytes = next(dataset.shards.read("train"))
    image = decode_image(image_bytes, "")
    assert image.shape[1::-1] == (record.width, record.height)
    rows, columns = np.nonzero(image[..., 0] > 128)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    "mode, image_format",
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("I;16", "PNG"),
        ("I;16", "TIFF"),
    ],
)
def test_labels_match_images_of_any_mode(prepare, mode, image_format):
    files = {
        f"a.{image_format}": make_marked_image(mode, image_format),
        "a.xml": make_voc_xml([""]),
    }
    dataset = prepare("voc", files=files)
    assert dataset.faces.boxes[0].tolist() == find_white_box(dataset)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_follow_exif_orientation_in_either_frame(prepare, orientation):
    def prepare_box(box, **overrides):
        files = {"a.jpg": make_marked_image(orientation=orientation)}
        files["labels.csv"] = "image,x1,y1,x2,y2\na.jpg," + ",".join(map(str, box))
        return prepare("table", files=files, **overrides)

    dataset = prepare_box([10, 20, 50, 60], frame="stored")
    expected_box = find_white_box(dataset)
    np.testing.assert_allclose(dataset.faces.boxes[0], expected_box, atol=1e-3)
    assert prepare_box(expected_box).faces.boxes[0].tolist() == expected_box


def test_declared_raw_size_selects_raw_frame(prepare):
    files = {"a.jpg": make_marked_image(orientation=6), "a.xml": make_voc_xml([""])}
    dataset = prepare("voc", files=files)
    np.testing.assert_allclose(dataset.faces.boxes[0], find_white_box(dataset), atol=1e-3)
    assert dataset.notes[Note.EXIF_LABELS_ROTATED] == 1
