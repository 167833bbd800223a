"""Identification of the five standard landmarks by name, by flip order and by geometry."""

import re
from functools import lru_cache

import numpy as np

type FiveIndices = tuple[int | None, ...]
"""For each landmark of the scheme `five`, the index of a source's keypoint, or None."""

_MIN_LINE_COSINE = 0.9  # The eye line and the mouth line are nearly parallel.
_EYE = re.compile(r"eye(?!_?(?:brow|lid|lash))|pupil|^[lr]e$")
_NOSE = re.compile(r"nose|^n$")
_MOUTH = re.compile(r"mouth|lip|^[lr]m$|^m[lr]$")
_MOUTH_MIDLINE = re.compile(r"top|bottom|upper|lower|center|centre|mid")
_SIDE = re.compile(r"left|right|^[lr]|[^a-z][lr]$")


@lru_cache(256)
def find_indices_by_name(names: tuple[str, ...]) -> FiveIndices:
    """Find the eyes, nose tip and mouth corners among named keypoints.

    "Left" means the subject's left in some tools and the image's left in others, so the order
    within each pair is provisional: `order_sides` corrects it. A landmark with too many matches,
    such as the eye among four eye corners, has the index None.
    """
    normalized_names = [re.sub(r"[\s\-]+", "_", name.strip().lower()) for name in names]

    def find_matches(regex: re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(normalized_names) if regex.search(name)]

    eyes, noses = find_matches(_EYE), find_matches(_NOSE)
    corners = [i for i in find_matches(_MOUTH) if not _MOUTH_MIDLINE.search(normalized_names[i])]
    if len(noses) > 1:
        noses = [index for index in noses if re.search(r"tip|^nose$", normalized_names[index])]
    if len(corners) != 2:
        corners = [
            index for index in corners if _SIDE.search(normalized_names[index].replace("lip", ""))
        ]
    return (*_pad_indices(eyes, 2), *_pad_indices(noses, 1), *_pad_indices(corners, 2))


def _pad_indices(indices: list[int], length: int) -> list[int | None]:
    unambiguous_indices = indices if len(indices) <= length else []
    return [*unambiguous_indices, *[None] * (length - len(unambiguous_indices))]


def find_indices_by_flip_order(flip_order: tuple[int, ...]) -> FiveIndices | None:
    """Return indices for five keypoints with two mirror pairs, taking the first pair as the eyes.

    Returns:
        None unless `flip_order` has exactly two pairs and one fixed keypoint, the nose.
    """
    if sorted(flip_order) != list(range(5)):
        return None
    fixed_indices = [index for index, mirror in enumerate(flip_order) if index == mirror]
    pairs = [
        (index, mirror)
        for index, mirror in enumerate(flip_order)
        if index < mirror and flip_order[mirror] == index
    ]
    return (*pairs[0], *fixed_indices, *pairs[1]) if len(pairs) == 2 else None


def order_sides(landmarks: np.ndarray) -> np.ndarray:
    """Order the eyes and mouth corners of one (5, 2) face so that the image-left one is first.

    Sides are defined on the upright face, so the result does not depend on the head's roll. If
    only one point of a pair is present, its position relative to the nose determines its side.
    """
    eyes, nose, mouth = landmarks[:2], landmarks[2], landmarks[3:]
    eye_center = _compute_center(eyes)
    candidates = (_compute_center(mouth) - eye_center, nose - eyes.mean(axis=0), np.array([0, 1]))
    down = next(vector for vector in candidates if not np.isnan(vector).any())
    right = np.array([down[1], -down[0]])
    pairs = []
    for pair in (eyes, mouth):
        first_point, second_point = np.where(np.isnan(pair), nose, pair)
        pairs.append(pair[::-1] if (second_point - first_point) @ right < 0 else pair)
    return np.concatenate([pairs[0], nose[None], pairs[1]])


def _compute_center(points: np.ndarray) -> np.ndarray:
    present_points = points[~np.isnan(points[:, 0])]
    return present_points.mean(axis=0) if len(present_points) else points[0]


def score_face_geometry(landmarks: np.ndarray) -> np.ndarray:
    """Test whether (N, 5, 2) landmarks, in pixels, are in the order of the scheme `five`.

    Returns:
        (N,) values: 1 for an upright face with eyes above nose above mouth, parallel pairs and
        image-left points first; -1 for any other arrangement; 0 if points are missing or coincide.
    """
    eye_center, mouth_center = landmarks[:, :2].mean(axis=1), landmarks[:, 3:].mean(axis=1)
    down = mouth_center - eye_center
    right = np.stack([down[:, 1], -down[:, 0]], axis=1)
    eye_line, mouth_line = landmarks[:, 1] - landmarks[:, 0], landmarks[:, 4] - landmarks[:, 3]
    length_product = np.linalg.norm(eye_line, axis=1) * np.linalg.norm(mouth_line, axis=1)
    margins = np.stack(
        [
            down[:, 1],
            (eye_line * right).sum(axis=1),
            (eye_line * mouth_line).sum(axis=1) - _MIN_LINE_COSINE * length_product,
            ((landmarks[:, 2] - eye_center) * down).sum(axis=1),
            ((mouth_center - landmarks[:, 2]) * down).sum(axis=1),
        ]
    )
    return np.nan_to_num(np.sign(margins.min(axis=0)))
