import pytest

from anyface_pl.core.errors import UserError
from tests.datasets.dataset_factories import make_voc_xml


def test_difficult_objects_are_ignored_and_size_is_checked(prepare):
    objects = ["<name>face</name>", "<name>face</name><difficult>1</difficult>"]
    dataset = prepare("voc", "JPEGImages/a.jpg", files={"Annotations/a.xml": make_voc_xml(objects)})
    assert dataset.faces.boxes[0].tolist() == [10, 20, 50, 60]
    assert dataset.faces.ignore.tolist() == [False, True]
    with pytest.raises(UserError, match=r"400 x 200, but a\.jpg is 200 x 100"):
        prepare("voc", "a.jpg", files={"a.xml": make_voc_xml(objects, (400, 200))})


def test_image_sets_determine_splits(prepare):
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "face_val": "a -1\nb 1"}
    files = {f"VOC2012/ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    files |= {f"VOC2012/Annotations/{stem}.xml": make_voc_xml([""]) for stem in "abc"}
    dataset = prepare("voc", *(f"VOC2012/JPEGImages/{stem}.jpg" for stem in "abc"), files=files)
    assert list(dataset.splits.values()) == ["train", "val", "test"]


def test_labelme_xml_polygon_and_unrelated_xml_file(prepare):
    vertices = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(10, 30), (50, 20), (30, 60)])
    objects = (
        f"<object><deleted>{flag}</deleted><polygon>{vertices}</polygon></object>" for flag in "01"
    )
    files = {"a.xml": f"<annotation>{''.join(objects)}</annotation>", "pom.xml": "<project/>"}
    assert prepare("voc", "a.jpg", files=files).get_boxes() == [[10, 20, 50, 60]]
