import pytest

from anyface_pl.core.errors import UserError
from tests.datasets.dataset_factories import FACE_BOX, FACE_LANDMARKS

LANDMARK_CELLS = " ".join(f"{x} {y} 0.0" for x, y in FACE_LANDMARKS)


def test_scrfd_lists_with_ignore_flag_and_splits(prepare):
    files = {
        "train/labelv2.txt": f"# x/my face.jpg 200 100\n50 25 150 75 {LANDMARK_CELLS}\n1 1 9 9 1\n",
        "val/labelv2.txt": "# b.jpg 200 100\n50 25 150 75\n# empty.jpg 200 100\n",
        "test/label.txt": "# withheld.jpg\n",
        "requirements.txt": "# Packages\nnumpy\n",
    }
    names = ["train/images/x/my face.jpg", "val/images/b.jpg", "val/images/empty.jpg"]
    dataset = prepare("retinaface", *names, "test/images/withheld.jpg", files=files)
    assert dataset.splits == dict(zip(names, ["train", "val", "val"], strict=True))
    assert dataset.get_boxes() == [FACE_BOX, [1, 1, 9, 9], FACE_BOX]
    assert dataset.faces.landmarks[0].tolist() == FACE_LANDMARKS
    assert dataset.faces.ignore.tolist() == [False, True]


def test_row_with_wrong_length_is_rejected(prepare):
    with pytest.raises(UserError, match=r"label\.txt, line 2 has 3 values"):
        prepare("retinaface", "a.jpg", files={"label.txt": "# a.jpg\n1 2 3\n"})
