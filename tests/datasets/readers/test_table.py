import unicodedata

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note

TABLE = """image,x1,y1,x2,y2,age,gender,person
a.jpg,10.5,20,60,80,31,female,José
b.jpg,15,25,100,90,20-29,male,Bo
a.jpg,100,20,160,80,,,José
"""
FILE_VARIANTS = {
    "crlf and bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines and spaces": lambda text: text.replace("\n", "  \n\n").replace(",", " , "),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("10.5", "10,5"),
    "tabs": lambda text: text.replace(",", "\t"),
    "title row": lambda text: "Image labels,,,\n,,,\n" + text,
    "empty columns and rows": lambda text: text.replace("\n", ",,\n") + ",,,,\n",
    "uppercase": lambda text: text.upper().replace("JOSÉ", "José").replace("BO", "Bo"),
    "one uppercase name": lambda text: text.replace("a.jpg", "A.JPG", 1),
    "header aliases": lambda text: text.replace(
        "image,x1,y1,x2,y2", "File name,xmin,ymin,xmax,ymax"
    ),
    "abbreviated genders": lambda text: text.replace("female", "F").replace("male", "M"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "windows paths": lambda text: text.replace("b.jpg", ".\\b.jpg"),
}


@pytest.fixture
def prepare_table(prepare):
    def prepare_text(text, **overrides):
        return prepare("table", "a.jpg", "b.jpg", files={"labels.csv": text}, **overrides)

    return prepare_text


def test_non_adjacent_rows_are_grouped_and_missing_labels_are_preserved(prepare_table):
    dataset = prepare_table(TABLE)
    assert dataset.faces.boxes.tolist() == [[10.5, 20, 60, 80], [100, 20, 160, 80]]
    np.testing.assert_array_equal(dataset.faces.age, [[31, 31], [np.nan, np.nan]])
    assert dataset.faces.gender.tolist() == ["female", None]
    assert dataset.get_labels("age")[1] == [20, 29]


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_have_same_checksum(prepare_table, variant):
    actual = prepare_table(FILE_VARIANTS[variant](TABLE))
    assert actual.shards.checksum == prepare_table(TABLE).shards.checksum


@pytest.mark.parametrize(
    "original, replacement, message",
    [
        ("15,25", "15px,25", "line 3, column x1: '15px' is not a number"),
        ("15,25", "nan,25", "line 3, column x1"),
        ("15,25", "15,5,25", "line 3 has 9 cells, expected 8"),
        ("100,90", "10,90", "line 3: the box has a negative width"),
        ("20-29", "-1", "line 3: age '-1' is not between 0 and 125"),
        ("20-29", "45360", "line 3: age '45360' is not between"),
        (",male", ",1", "line 3: gender '1' is not one of"),
        ("y2", "bottom", "only part of a box"),
        ("image", "picture", "no header with a column 'image'"),
        ("person", "age", "line 1 has two columns for 'age'"),
        ("b.jpg", "c.jpg", r"1 of the 2 images.*c\.jpg"),
    ],
)
def test_invalid_table_is_rejected_with_cause(prepare_table, original, replacement, message):
    with pytest.raises(UserError, match=message):
        prepare_table(TABLE.replace(original, replacement))


def test_utf16_is_rejected(prepare_table):
    with pytest.raises(UserError, match=r"labels\.csv is not UTF-8"):
        prepare_table(TABLE.encode("utf-16"))


def test_invalid_first_row_is_not_skipped_as_title(prepare_table):
    reader_options = {"columns": ["image", "x", "y", "w", "h"]}
    with pytest.raises(UserError, match="line 1 does not have the columns"):
        prepare_table("a.jpg 1 2 30\nb.jpg 1 2 30 40\n", read=reader_options)


def test_normalized_coordinates_are_not_read_as_pixels(prepare_table):
    text = "image,cx,cy,w,h\na.jpg,.5,.5,.25,.5\n"
    with pytest.raises(UserError, match="--normalised"):
        prepare_table(text)
    assert prepare_table(text, read={"normalised": True}).get_boxes() == [[75, 25, 125, 75]]


def test_dropped_and_ignored_labels_are_counted(prepare):
    rows = [f"a.jpg,{x},1,40,40,," for x in range(9)]
    rows += [rows[0], "a.jpg,5,5,5,40,,", "a.jpg,300,5,340,40,,", "a.jpg,1,1,9,9,1,", "b.jpg,,,,,,"]
    files = {"labels.csv": "\n".join(["image,x1,y1,x2,y2,ignore,agee", *rows])}
    dataset = prepare("table", "a.jpg", "b.jpg", "c.jpg", files=files)
    codes = ["row_duplicate", "box_empty", "box_outside", "row_empty_box", "excluded_unlabelled"]
    assert [dataset.notes[code] for code in codes] == [1] * 5
    assert dataset.faces.ignore.tolist() == [False] * 9 + [True] * 3
    assert Note.COLUMNS_UNUSED.with_detail("agee") in dataset.notes
    assert len(dataset.records["b.jpg"].faces) == 0


def test_image_labelled_by_two_files_is_rejected(prepare):
    with pytest.raises(UserError, match=r"labels a\.jpg a second time"):
        prepare("table", "a.jpg", "b.jpg", files={"labels.csv": TABLE, "labels (copy).csv": TABLE})


def test_landmarks_in_other_units_than_boxes_are_rejected(prepare_table):
    text = "image,x1,y1,x2,y2,points\na.jpg,100,50,130,90," + " ".join(["0.6"] * 10)
    with pytest.raises(UserError, match="all are far from the box"):
        prepare_table(text, scheme="five")


def test_row_of_missing_values_means_no_face(prepare_table):
    dataset = prepare_table("image,x1,y1,x2,y2,age\na.jpg,NA,NA,NA,NA,NA\nb.jpg,1,1,9,9,30\n")
    assert [len(record.faces) for record in dataset.records.values()] == [0, 1]
