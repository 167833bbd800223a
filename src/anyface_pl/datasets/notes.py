"""Stable codes of preparation notes, and their display text.

A manifest stores `code` or `code:detail`. The text may be reworded freely; the codes may not.
"""

from enum import StrEnum
from typing import Self


class Note(StrEnum):
    """A note's stored code. `template` is its display text, where `{}` stands for the detail."""

    template: str

    def __new__(cls, code: str, template: str = "") -> Self:
        """Create a member whose string value is `code`."""
        member = str.__new__(cls, code)
        member._value_ = code
        member.template = template
        return member

    def with_detail(self, detail: object) -> str:
        """Return the manifest key of this note for one value, such as a class name."""
        return f"{self.value}:{detail}"

    # Images that are not written. `is_exclusion` relies on the prefix of these codes.
    EXCLUDED_AMBIGUOUS_FACE = (
        "excluded_ambiguous_face",
        "images excluded: the model found several faces of similar size",
    )
    EXCLUDED_BY_FIELD = "excluded_by_field", "images excluded: {} matches leave_out"
    EXCLUDED_DUPLICATE = (
        "excluded_duplicate",
        "images excluded: duplicate or near-duplicate of a held-out image",
    )
    EXCLUDED_INVALID = "excluded_invalid", "images excluded: corrupt file or invalid label"
    EXCLUDED_MULTIPLE_FACES = (
        "excluded_multiple_faces",
        "images excluded: several faces have labels but no box",
    )
    EXCLUDED_NO_DETECTION = "excluded_no_detection", "images excluded: the model found no face"
    EXCLUDED_NOT_LISTED = "excluded_not_listed", "images excluded: not in any split list"
    EXCLUDED_PATTERN = "excluded_pattern", "images excluded: the path does not match the pattern"
    EXCLUDED_UNLABELLED = "excluded_unlabelled", "images excluded: no label refers to them"

    # Other images.
    BACKGROUND_EMPTY_LABELS = "background_empty_labels", "images without faces: empty labels"
    BACKGROUND_UNLABELLED = "background_unlabelled", "unlabelled images used as background"
    EXIF_LABELS_ROTATED = "exif_labels_rotated", "images whose labels were EXIF-transposed"
    EXIF_LABELS_UNCHANGED = (
        "exif_labels_unchanged",
        "images with an EXIF orientation, whose labels are read in the displayed frame",
    )
    IMAGE_MERGED = "image_merged", "images merged with an identical image"
    IMAGE_MISSING = "image_missing", "images named by the labels but missing"
    LISTED_IMAGE_MISSING = "listed_image_missing", "lines of split lists that match no image"
    LISTED_TWICE = "listed_twice", "images listed for two splits, and assigned to {}"

    # Boxes, landmarks and attributes.
    ANNOTATION_SUPERSEDED = (
        "annotation_superseded",
        "annotations dropped: the task has a ground-truth or newer one",
    )
    ATTRIBUTE_UNCERTAIN = "attribute_uncertain", "{} labels dropped: the code means no value"
    BOX_CLASS_DROPPED = "box_class_dropped", "boxes dropped: class '{}' is not a face class"
    BOX_CROWD = "box_crowd", "boxes ignored: marked as a crowd"
    BOX_DIFFICULT = "box_difficult", "boxes ignored: marked difficult"
    BOX_EMPTY = "box_empty", "boxes ignored: width or height below one pixel"
    BOX_FROM_POLYGON = "box_from_polygon", "boxes computed from a polygon, mask or rotated shape"
    BOX_INVALID = "box_invalid", "boxes ignored: marked invalid"
    BOX_OUTSIDE = "box_outside", "boxes ignored: entirely outside the image"
    BOX_TRUNCATED = "box_truncated", "boxes not clipped: partly outside the image"
    FRACTIONAL_AGE = "fractional_age", "age labels dropped: a fraction instead of years"
    KEYPOINT_DROPPED = "keypoint_dropped", "Keypoints outside the scheme were dropped: {}."
    LANDMARK_NEGATIVE = "landmark_negative", "landmarks dropped: one coordinate is negative"
    LANDMARKS_FAR_FROM_BOX = (
        "landmarks_far_from_box",
        "faces whose landmarks were dropped: all are far from the box",
    )
    LANDMARKS_REORDERED = (
        "landmarks_reordered",
        "faces whose keypoints were reordered to the scheme's order",
    )
    LANDMARKS_UNMATCHED = (
        "landmarks_unmatched",
        "faces whose landmarks were dropped: no official box matches",
    )
    MODEL_LABELLED = "model_labelled", "faces with model-labelled {}"
    MODEL_MISSED_FACE = "model_missed_face", "faces that the model did not detect"
    PAIR_DROPPED = "pair_dropped", "pairs dropped: an image is missing"
    ROW_DUPLICATE = "row_duplicate", "rows dropped: identical to an earlier row"
    ROW_EMPTY_BOX = "row_empty_box", "rows read as no face: the box is empty"
    ROW_MISSING_SPACE = "row_missing_space", "rows repaired: no space after the class"
    SHAPE_SKIPPED = "shape_skipped", "shapes skipped: type '{}' is neither a region nor a point"

    # Label files.
    FILE_OTHER_FORMAT = "file_other_format", "files skipped: not in the {} format"
    FILE_WITHOUT_ANNOTATIONS = "file_without_annotations", "label files skipped: no annotations"

    # Remarks about the whole dataset, which have no count.
    ATTRIBUTE_EMPTY = "attribute_empty", "No face has a value for {}."
    COLUMNS_UNUSED = "columns_unused", "Unused columns: {}."
    DEV_HAS_NEAR_DUPLICATES = (
        "dev_has_near_duplicates",
        "Every train image is a near-duplicate of a val or test image, so dev was split by file "
        "content and source name only.",
    )
    GROUP_EMPTY = "group_empty", "No image has a value for the group {}."
    MODEL_UNUSED = "model_unused", "No label was missing, so the model was not used."
    NO_LABELS = (
        "no_labels",
        "The dataset has no labels. Pass --exhaustive if its images contain no faces, or --model "
        "to label them with a model.",
    )
    SCHEME_INFERRED = (
        "scheme_inferred",
        "The five unnamed keypoints have the geometry of the scheme `five` and are read as such.",
    )
    SINGLE_CLASS = "single_class", "The only class, '{}', is read as faces."
    SPLIT_EQUALS_TRAIN = (
        "split_equals_train",
        "The source's {} split contains its whole train split, whose images remain in train.",
    )
    SPLIT_INCOMPLETE = "split_incomplete", "{} has fewer images than the official split."
    SPLIT_NOT_CREATED = (
        "split_not_created",
        "No {} split was created, because the source has its own splits (see --resplit).",
    )
    SPLIT_PATH_MISSING = "split_path_missing", "The path declared for the {} split does not exist."
    SPLIT_SINGLE_GROUP = (
        "split_single_group",
        "{} has one image or group instead of its fraction, and may change as the dataset grows.",
    )
    SPLIT_TOO_FEW_GROUPS = (
        "split_too_few_groups",
        "There are too few distinct images or groups for a {} split.",
    )
    WIDER_NO_LANDMARKS = (
        "wider_no_landmarks",
        "No landmarks were found (train/label.txt, train/labelv2.txt or WIDER_FACE_landmark), so "
        "the dataset has boxes only.",
    )
    WIDER_NO_SUBSETS = (
        "wider_no_subsets",
        "eval_tools/ground_truth/wider_{easy,medium,hard}_val.mat were not found, so val cannot "
        "be evaluated as easy, medium and hard.",
    )


_TEMPLATES = {note.value: note.template for note in Note}


def format_note(key: str, count: int, first_location: str | None = None) -> str:
    """Return the display text of one entry of a manifest's `notes`.

    Args:
        key: `code` or `code:detail`. An unknown key, such as a version 1 sentence, is shown as is.
        count: The number of occurrences, or 0 for a remark about the whole dataset.
        first_location: The file and line of the first occurrence.
    """
    code, _, detail = key.partition(":")
    text = _TEMPLATES[code].replace("{}", detail) if code in _TEMPLATES else key
    if not count:
        return text
    return f"{count:,} {text}" + (f" (first: {first_location})" if first_location else "")


def is_exclusion(key: str) -> bool:
    """Return whether the note with this key counts images that were not written."""
    return key.startswith("excluded_")
