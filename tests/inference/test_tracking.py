import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyface_pl import UserError
from anyface_pl.inference.batch_prediction import OutputOptions, predict_files
from anyface_pl.inference.file_discovery import find_files
from anyface_pl.inference.tracking import MAX_GAP_FRAMES, FaceTracker
from tests.inference.fake_detector import draw_patch_image, make_patch_predictor
from tests.inference.media_factories import write_video


def make_boxes(centers, size=50):
    centers = np.reshape(centers, (-1, 2))
    return np.hstack([centers - size / 2, centers + size / 2])


@settings(max_examples=20)
@given(
    speed=st.floats(2, 20),
    offset_y=st.floats(0, 30),
    occlusion_start=st.integers(-6, 6),
    seed=st.integers(0, 999),
)
def test_ids_are_stable_across_crossing_paths_and_occlusion(speed, offset_y, occlusion_start, seed):
    rng, tracker = np.random.default_rng(seed), FaceTracker()
    ids_by_person = [set(), set()]
    thumbnails = rng.integers(80, 160, (2, 108))
    for frame_index in range(-25, 25):
        centers = np.array([[speed * frame_index, 0], [-speed * frame_index, offset_y]])
        is_first_hidden = 0 <= frame_index - occlusion_start < 5
        is_second_hidden = abs(speed * frame_index) < 15 and not is_first_hidden
        visible_indices = rng.permutation(
            np.flatnonzero([not is_first_hidden, not is_second_hidden])
        )
        boxes = make_boxes(centers[visible_indices]) + rng.normal(0, 1.5, (len(visible_indices), 4))
        noisy_thumbnails = thumbnails[visible_indices] + rng.normal(
            0, 10, (len(visible_indices), 108)
        )
        for person_index, track_id in zip(
            visible_indices, tracker.update(boxes, 1, noisy_thumbnails), strict=True
        ):
            ids_by_person[person_index].add(track_id)
    assert sorted(map(sorted, ids_by_person)) == [[1], [2]]


@pytest.mark.parametrize(("gap", "expected_id"), [(MAX_GAP_FRAMES, 1), (MAX_GAP_FRAMES + 1, 2)])
def test_track_ends_after_maximum_gap(gap, expected_id):
    tracker = FaceTracker()
    for centers in [[(0, 0)], *[[]] * gap]:
        tracker.update(make_boxes(centers))
    assert tracker.update(make_boxes([(0, 0)])).tolist() == [expected_id]


def test_distant_or_differently_sized_face_starts_new_track():
    tracker = FaceTracker()
    frames = [make_boxes([(0, 0)]), make_boxes([(300, 0)]), make_boxes([(0, 0)], size=200)]
    assert [tracker.update(boxes).tolist() for boxes in frames] == [[1], [2], [3]]


def test_dropped_frames_are_extrapolated():
    tracker, previous_index = FaceTracker(), -1
    for frame_index in [0, 1, 2, 3, 4, 12, 13, 25]:
        assert tracker.update(
            make_boxes([(20 * frame_index, 0)]), frame_index - previous_index
        ) == [1]
        previous_index = frame_index


def make_flickering_predictor():
    """Return a predictor of (30, male) where a box starts at x=40, and otherwise (20, female)."""
    predictor = make_patch_predictor()
    predict_candidates = predictor.backend.predict_candidates

    def predict_flickering(*arguments):
        outputs = predict_candidates(*arguments)
        is_outlier = np.abs(outputs["boxes"][:, 0] - 40) < 4
        outputs["age"] = np.where(is_outlier, 30, 20).astype(np.float32)
        outputs["gender"] = np.column_stack([~is_outlier, is_outlier])
        return outputs

    predictor.backend.predict_candidates = predict_flickering
    return predictor


def test_video_attributes_are_pooled_over_whole_track(tmp_path):
    path = write_video(tmp_path / "a.mp4", range(0, 200, 40))
    predictor = make_flickering_predictor()
    assert [faces.age[0] for faces in predictor.predict(path)] == [20, 20, 30, 20, 20]
    faces = [faces.to_dicts()[0] for faces in predictor.predict(path, track=True)]
    assert {(face["track_id"], face["gender"]) for face in faces} == {(1, "female")}
    (age,) = {face["age"] for face in faces}
    assert age == pytest.approx(22, abs=0.1)


def test_in_memory_frames_are_pooled_over_preceding_frames():
    frames = [draw_patch_image(boxes=[[x, 30, x + 60, 100]]) for x in (30, 40, 50)]
    detections = list(make_flickering_predictor().predict(frames, track=True))
    np.testing.assert_allclose([faces.age[0] for faces in detections], [20, 25, 70 / 3], 1e-5)
    assert [faces.track_id.tolist() for faces in detections] == [[1]] * 3
    with pytest.raises(UserError, match="sequence of frames"):
        make_patch_predictor().predict(frames[0], track=True)


def test_tracks_file_has_row_per_track_with_latest_transform_values(tmp_path):
    first_box, second_box = [20, 30, 80, 100], [200, 130, 260, 200]
    frame_boxes = [[first_box], [first_box, second_box], [second_box], [first_box, second_box]]
    frames = [draw_patch_image(boxes=boxes) for boxes in frame_boxes]
    paths = [
        write_video(tmp_path / name, [0, 40, 80, 120], frames=frames) for name in ("a.mp4", "b.mp4")
    ]

    def add_name(prediction):
        assert prediction.source.decoded_frame is not None
        name = f"=frame {prediction.source.frame_position.frame_index}"
        attributes = prediction.faces.attributes | {
            "name": np.full(len(prediction.faces), name, object)
        }
        return replace(prediction, faces=replace(prediction.faces, attributes=attributes))

    files, options = find_files(paths), OutputOptions(track=True)
    predict_files(
        make_patch_predictor(), files, tmp_path, options, add_name, latest_attributes=["name"]
    )
    rows = list(csv.DictReader((tmp_path / "tracks.csv").read_text("utf-8-sig").splitlines()))
    columns = ("source", "track_id", "first_frame", "end_time", "frame_count", "name")
    assert [[row[column] for column in columns] for row in rows] == [
        [str(path), track_id, first_frame, "0.12", "3", "'=frame 3"]
        for path in paths
        for track_id, first_frame in (("1", "0"), ("2", "1"))
    ]
    records = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    assert {face["name"] for record in records for face in record["faces"]} == {"=frame 3"}
