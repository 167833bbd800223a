import io

import numpy as np
import pytest
from scipy.io import savemat

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note

FACE_ROWS = [
    "10 20 30 40 0 0 0 0 0 0 ",
    "50 5 0 9 0 0 0 0 0 0 ",
    "180 20 30 40 0 0 0 1 0 0 ",
    "100 20 30 40 2 0 0 0 1 0 ",
]
BOX_FILE = "\n".join(["0--P/a.jpg", "4", *FACE_ROWS, "0--P/b.jpg", "0", "0 " * 10, ""])
LANDMARKS = [[105, 30], [120, 30], [-2.5, 40], [107, 50], [118, 50]]
LANDMARK_CELLS = " ".join(f"{x} {y} 0.0" for x, y in LANDMARKS)
LANDMARK_XML = "".join(
    f"<x{number}>{x}</x{number}><y{number}>{y}</y{number}>"
    for number, (x, y) in enumerate(LANDMARKS, 1)
)
BOX_XML = "<xmin>100</xmin><ymin>20</ymin><xmax>130</xmax><ymax>60</ymax>"
LANDMARK_FILES = {
    "retinaface/train/label.txt": f"# 0--P/a.jpg\n100 20 30 40 {LANDMARK_CELLS} 0.9\n"
    f"10 20 30 40 {'-1.0 ' * 16}\n",
    "labelv2/train/labelv2.txt": "# 0--P/a.jpg 200 100\n"
    f"100.0 20.0 130.0 60.0 {LANDMARK_CELLS} 0.9\n",
    "WIDER_FACE_landmark/annotations/0--P_a.xml": f"<annotation><object><bndbox>{BOX_XML}</bndbox>"
    f"<lm>{LANDMARK_XML}</lm></object></annotation>",
}


@pytest.fixture
def prepare_split(prepare):
    def prepare_wider(split, files=None, box_file=BOX_FILE, stems="ab", **overrides):
        files = {f"wider_face_split/wider_face_{split}_bbx_gt.txt": box_file} | (files or {})
        names = (f"WIDER_{split}/images/0--P/{stem}.jpg" for stem in stems)
        return prepare("wider", *names, files=files, **overrides)

    return prepare_wider


def make_cell_array(*values):
    column = np.empty((len(values), 1), object)
    for index, value in enumerate(values):
        column[index, 0] = value
    return column


def make_subset_file(*face_numbers):
    """Return a .mat file that lists these one-based faces for image a, and none for image b."""
    faces = make_cell_array(np.array(face_numbers)[:, None], np.zeros((0, 1)))
    names, buffer = make_cell_array("a", "b"), io.BytesIO()
    savemat(buffer, {"file_list": make_cell_array(names), "gt_list": make_cell_array(faces)})
    return buffer.getvalue()


@pytest.mark.parametrize("file_name", LANDMARK_FILES)
def test_landmarks_join_official_box_in_each_format(prepare_split, file_name):
    faces = prepare_split("train", {file_name: LANDMARK_FILES[file_name]}).faces
    assert faces.landmarks[3].tolist() == LANDMARKS
    assert not faces.landmark_mask[:3].any()


def test_val_preserves_every_box_in_order_with_subsets_and_flags(prepare_split):
    subsets = {"easy": [4], "medium": [1, 4], "hard": [1, 2, 4]}
    files = {
        f"eval_tools/ground_truth/wider_{name}_val.mat": make_subset_file(*face_numbers)
        for name, face_numbers in subsets.items()
    }
    dataset = prepare_split("val", files)
    record, empty_record = dataset.records.values()
    assert record.faces.boxes[:, 2].tolist() == [40, 50, 210, 130] and len(empty_record.faces) == 0
    assert record.faces.ignore.tolist() == [False, True, True, False]
    flag_subsets = {"blur=heavy": [3], "occlusion=partial": [3]}
    assert record.face_subsets == {"easy": [3], "medium": [0, 3], "hard": [0, 1, 3]} | flag_subsets
    assert dataset.info.protocol == "wider"
    assert dataset.notes[Note.BOX_INVALID] == dataset.notes[Note.BOX_EMPTY] == 1


def test_missing_landmarks_and_subsets_are_reported(prepare_split):
    dataset = prepare_split("train")
    assert dataset.info.labels.scheme is None and Note.WIDER_NO_LANDMARKS in dataset.notes
    assert Note.WIDER_NO_SUBSETS in prepare_split("val").notes


def test_missing_images_are_rejected_with_count_unless_allowed(prepare_split):
    with pytest.raises(UserError, match=r"1 of the 2 images.*b\.jpg.*--allow-missing"):
        prepare_split("val", stems="a")
    dataset = prepare_split("val", stems="a", allow_missing=True)
    assert dataset.shards.get_split("val").missing_count == 1


@pytest.mark.parametrize(
    "original, replacement, line_number",
    [("\n4\n", "\n5\n", 7), ("\n4\n", "\n3\n", 7), ("50 5 0", "50 x 0", 4)],
)
def test_invalid_count_or_number_names_its_line(prepare_split, original, replacement, line_number):
    with pytest.raises(UserError, match=f"bbx_gt.txt, line {line_number}"):
        prepare_split("val", box_file=BOX_FILE.replace(original, replacement))
