import numpy as np

from tests.datasets.dataset_factories import FACE_BOX, FACE_LANDMARKS

CORNERS = 'xtl="50" ytl="25" xbr="150" ybr="75"'


def make_export(body):
    xml = f'<?xml version="1.0"?>\n<annotations><version>1.1</version>{body}</annotations>'
    return {"annotations.xml": xml}


def make_image_element(body, name="a.jpg", attributes=""):
    return f'<image id="0" name="{name}" width="200" height="100" {attributes}>{body}</image>'


def test_regions_and_attributes(prepare):
    body = f"""
        <box label="face" {CORNERS}><attribute name="gender">female</attribute></box>
        <box label="face" xtl="75" ytl="0" xbr="125" ybr="100" rotation="90.00">
          <attribute name="gender">__undefined__</attribute></box>
        <polygon label="face" points="50,50;100,25;150,50;100,75"/>
        <ellipse label="face" cx="100" cy="50" rx="50" ry="25"/>
        <mask label="face" rle="0, 5000" left="50" top="25" width="100" height="50"/>
        <polyline label="horizon" points="0,0;9,9"/>
        <tag label="indoor"/>"""
    dataset = prepare("cvat", "images/a.jpg", files=make_export(make_image_element(body)))
    assert dataset.get_boxes() == [FACE_BOX] * 5
    assert dataset.faces.gender.tolist() == ["female", *[None] * 4]


def test_skeleton_and_points_are_converted_to_landmarks(prepare):
    names = ["RightEye", "LeftEye", "Nose", "MouthRight", "MouthLeft"]
    nodes = [
        f'<points label="{name}" outside="{int(name == "Nose")}" points="{x},{y}"/>'
        for name, (x, y) in zip(names, FACE_LANDMARKS, strict=True)
    ]
    points = ";".join(f"{x},{y}" for x, y in FACE_LANDMARKS)
    body = f"""
        <box label="face" {CORNERS} group_id="1"/><box label="face" {CORNERS} group_id="2"/>
        <skeleton label="landmarks" group_id="2">{"".join(nodes[::-1])}</skeleton>
        <points label="landmarks" group_id="1" points="{points}"/>"""
    faces = prepare("cvat", "a.jpg", files=make_export(make_image_element(body))).faces
    landmarks_without_nose = [*FACE_LANDMARKS[:2], [np.nan, np.nan], *FACE_LANDMARKS[3:]]
    np.testing.assert_array_equal(faces.landmarks, [FACE_LANDMARKS, landmarks_without_nose])


def test_project_subsets_determine_splits(prepare):
    box = f'<box label="face" {CORNERS}/>'
    body = "".join(
        make_image_element(box, "0.jpg", f'subset="{name}"') for name in ("Train", "Validation")
    )
    dataset = prepare(
        "cvat", "images/Train/0.jpg", "images/Validation/0.jpg", files=make_export(body)
    )
    assert dataset.splits == {"images/Train/0.jpg": "train", "images/Validation/0.jpg": "val"}


def test_video_tracks_label_their_frames(prepare):
    boxes = "".join(
        f'<box frame="{index}" outside="{index // 2}" {CORNERS}/>' for index in range(3)
    )
    names = [f"images/frame_{index:06d}.PNG" for index in range(3)]
    dataset = prepare(
        "cvat", *names, files=make_export(f'<track id="0" label="face">{boxes}</track>')
    )
    assert list(dataset.records) == names[:2] and dataset.get_boxes() == [FACE_BOX] * 2
