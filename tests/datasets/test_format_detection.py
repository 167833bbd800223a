import json
import re

import pytest

from anyface_pl.core.errors import UserError
from tests.datasets.dataset_factories import make_voc_xml

LABEL_STUDIO_RESULT = {
    "original_width": 200,
    "original_height": 100,
    "value": {"x": 5, "y": 20, "width": 20, "height": 40},
}
LABEL_FILES = {
    "coco": (
        "result.json",
        '{"images": [{"id": 1, "file_name": "a.jpg"}], '
        '"annotations": [{"image_id": 1, "bbox": [10, 20, 40, 40]}]}',
    ),
    "cvat": (
        "annotations.xml",
        '<?xml version="1.0"?><annotations><image name="a.jpg">'
        '<box label="face" xtl="10" ytl="20" xbr="50" ybr="60"/></image></annotations>',
    ),
    "label_studio": (
        "project.json",
        json.dumps(
            [{"annotations": [{"result": [LABEL_STUDIO_RESULT]}], "data": {"image": "a.jpg"}}]
        ),
    ),
    "labelme": (
        "a.json",
        '{"shapes": [{"label": "", "points": [[10, 20], [50, 60]], "shape_type": "rectangle"}]}',
    ),
    "retinaface": ("label.txt", "# a.jpg\n10 20 40 40\n"),
    "table": ("labels.csv", "image,x,y,w,h\na.jpg,10,20,40,40\n"),
    "voc": ("a.xml", make_voc_xml([""])),
    "yolo": ("a.txt", "0 .15 .4 .2 .4"),
}


@pytest.mark.parametrize("is_single_file", [False, True])
@pytest.mark.parametrize("actual_format", LABEL_FILES)
def test_each_format_is_read_or_error_suggests_its_command(prepare, actual_format, is_single_file):
    file_name, text = LABEL_FILES[actual_format]
    options = {"files": {file_name: text}, "source": file_name if is_single_file else ""}
    compatible_recipes = set()
    for recipe_name in LABEL_FILES:
        try:
            assert prepare(recipe_name, "a.jpg", **options).get_boxes() == [[10, 20, 50, 60]]
            compatible_recipes.add(recipe_name)
        except UserError as error:
            assert re.search(f"Run `anyface prepare {actual_format} ", str(error)), recipe_name
    has_tool_recipes = actual_format in ("coco", "voc", "yolo")
    assert compatible_recipes == {actual_format, *(["cvat", "label_studio"] * has_tool_recipes)}


def test_error_suggests_wider_recipe_for_wider_list(prepare):
    files = {"wider_face_val_bbx_gt.txt": "0--P/a.jpg\n1\n10 20 30 40 0 0 0 0 0 0 \n"}
    with pytest.raises(UserError, match="Run `anyface prepare wider "):
        prepare("retinaface", "a.jpg", files=files)


def test_archive_is_rejected(prepare):
    with pytest.raises(UserError, match=r"export\.zip is an archive"):
        prepare("cvat", files={"export.zip": b"PK"}, source="export.zip")
