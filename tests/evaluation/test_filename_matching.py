import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.evaluation.prediction_files.filename_matching import match_filenames


@pytest.mark.parametrize(
    ("image_names", "prediction_names", "expected"),
    [
        (["val/images/e/A.JPG"], ["e/a"], ["e/a"]),
        (["x.jpg.chip.jpg", "x.jpg"], ["x", "x.jpg.chip"], ["x.jpg.chip", "x"]),
        (
            ["a/1.jpg", "b/1.jpg"],
            [r"C:\d\b\1.jpg", r"C:\d\a\1.jpg"],
            [r"C:\d\a\1.jpg", r"C:\d\b\1.jpg"],
        ),
        (["1.jpg", "b/1.jpg"], ["/d/b/1.jpg", "/d/1.jpg"], ["/d/1.jpg", "/d/b/1.jpg"]),
        (["1.jpg", "1.png"], ["1.png", "1.jpg"], ["1.jpg", "1.png"]),
        (["images/1.jpg"], ["copies/1.jpg"], ["copies/1.jpg"]),
        (["a/1.jpg", "a/2.jpg"], ["b/1.jpg", "a/2"], [None, "a/2"]),
    ],
)
def test_names_match_by_reversed_path_components(image_names, prediction_names, expected):
    matches = match_filenames(image_names, prediction_names)
    assert [matches.get(name) for name in image_names] == expected


@pytest.mark.parametrize(
    ("image_names", "prediction_names"),
    [(["a/1.jpg", "b/1.jpg"], ["1"]), (["1.jpg"], ["old/1", "new/1"]), (["1.jpg", "1.png"], ["1"])],
)
def test_ambiguous_name_is_rejected(image_names, prediction_names):
    with pytest.raises(UserError, match="ambiguous"):
        match_filenames(image_names, prediction_names)
