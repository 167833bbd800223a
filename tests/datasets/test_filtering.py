import json

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note
from tests.datasets.dataset_factories import make_voc_xml

STEMS = [str(index) for index in range(8)]
BOX_ROW = "0 .5 .5 .5 .5"
COCO_DOCUMENT = {
    "images": [{"id": stem, "file_name": f"{stem}.jpg"} for stem in STEMS],
    "annotations": [{"image_id": "0", "bbox": [1, 1, 9, 9]}],
}
CVAT_IMAGES = '<image name="0.jpg"><box label="face" xtl="1" ytl="1" xbr="9" ybr="9"/></image>'
CVAT_IMAGES += "".join(f'<image name="{stem}.jpg"/>' for stem in STEMS[1:])
CVAT_YOLO_FILES = {f"{stem}.txt": "" for stem in STEMS} | {
    "0.txt": BOX_ROW,
    "obj.data": "train = data/train.txt",
    "train.txt": "\n".join(f"data/{stem}.jpg" for stem in STEMS),
}


@pytest.mark.parametrize(
    "recipe_name, files",
    [
        ("yolo", {"0.txt": BOX_ROW}),
        ("yolo", CVAT_YOLO_FILES),
        ("coco", {"labels.json": json.dumps(COCO_DOCUMENT)}),
        ("cvat", {"annotations.xml": f"<annotations>{CVAT_IMAGES}</annotations>"}),
    ],
)
def test_mostly_unlabelled_source_needs_policy(prepare, recipe_name, files):
    names = [f"{stem}.jpg" for stem in STEMS]
    with pytest.raises(UserError, match=r"7 of the 8 images.*--unlabelled skip"):
        prepare(recipe_name, *names, files=files)
    filtered_dataset = prepare(recipe_name, *names, files=files, unlabelled="skip")
    assert (
        list(filtered_dataset.records) == ["0.jpg"]
        and filtered_dataset.notes[Note.EXCLUDED_UNLABELLED] == 7
    )
    assert list(prepare(recipe_name, *names, files=files, unlabelled="background").records) == names


def test_one_mostly_unlabelled_directory_is_rejected(prepare):
    names = [f"{directory}/{stem}.jpg" for directory in ("done", "new") for stem in STEMS]
    files = {name.replace("jpg", "txt"): BOX_ROW for name in names[:9]}
    with pytest.raises(UserError, match=r"7 of the 8 images in \S+/new have no labels"):
        prepare("yolo", *names, files=files)


def test_empty_yolo_files_are_background_on_request(prepare):
    files = {f"{stem}.txt": "" for stem in STEMS} | {"0.txt": BOX_ROW}
    names = [f"{stem}.jpg" for stem in STEMS]
    assert len(prepare("yolo", *names, files=files, unlabelled="background").records) == 8


def test_voc_images_without_labels_are_background_only_on_request(prepare):
    arguments, files = ("voc", "a.jpg", "b.jpg", "c.jpg"), {"a.xml": make_voc_xml([""])}
    assert list(prepare(*arguments, files=files).records) == ["a.jpg"]
    assert len(prepare(*arguments, files=files, unlabelled="background").records) == 3


def test_unlabelled_images_are_background_only_if_exhaustive(prepare):
    files = {"._a.jpg": "resource fork", "notes.txt": ""}
    assert not prepare("images", "a.jpg", files=files).info.exhaustive
    assert prepare("images", "a.jpg", files=files, exhaustive=True).info.exhaustive
