"""Converting a network's outputs to `Faces`, restricted to the tasks that it was trained on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anyface_pl.core.boxes import compute_areas, compute_intersection_areas, compute_long_edges
from anyface_pl.core.faces import Faces
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.core.nms import nms
from anyface_pl.inference.backends.base import NamedArrays
from anyface_pl.inference.preprocessing import NetworkInput

# A box is contained in another if more than this fraction of its area is.
_CONTAINMENT_FRACTION = 0.8

type CandidateFilter = Callable[[Faces, int, int], np.ndarray]
"""Maps N candidates and the image's width and height to the (N,) mask of those accepted."""


class Postprocessor:
    """Decodes the outputs of one model.

    Args:
        metadata: the model's metadata.
        flip: whether flipped inputs will be decoded.

    Attributes:
        domain_indices: the score columns of the domains that had labels. Others are ignored.
        empty_faces: no faces, with the columns that this model's results have.
    """

    def __init__(self, metadata: ModelMetadata, *, flip: bool) -> None:
        labels, trained_tasks = metadata.labels, metadata.trained_tasks
        trained_domains = {domain for domains in trained_tasks.values() for domain in domains}
        domains = [name for name in labels.domains if name in trained_domains] or labels.domains
        self.domain_indices = [labels.domains.index(name) for name in domains]
        self._domain_names = np.array(domains, object)
        self._attribute_domain_masks = [
            (attribute, np.isin(domains, trained_tasks[attribute.name]))
            for attribute in labels.attributes
            if trained_tasks.get(attribute.name)
        ]
        self._landmark_masks = np.zeros((len(domains), labels.landmark_count), bool)
        for row, name in enumerate(domains):
            if name in trained_tasks.get("landmarks", []):
                self._landmark_masks[row, metadata.trained_landmarks.get(name, slice(None))] = True
        self._scheme = labels.scheme if self._landmark_masks.any() else None
        self._flip_order = self._scheme.get_flip_order() if flip and self._scheme else None

        row_shapes: dict[str, tuple[int, ...]] = {
            "boxes": (4,),
            "scores": (len(labels.domains),),
            "landmarks": (labels.landmark_count, 2),
        }
        for attribute in labels.attributes:
            row_shapes[attribute.name] = () if attribute.is_numeric else (len(attribute.classes),)
        empty_outputs = {name: np.zeros((0, *shape)) for name, shape in row_shapes.items()}
        self.empty_faces = self.decode_outputs(empty_outputs)

    def decode_candidates(self, network_input: NetworkInput, outputs: NamedArrays) -> Faces:
        """Return the candidates of one network input, in pixels of the original image."""
        if not len(outputs["boxes"]):  # The usual case for tiles and coarse levels.
            return self.empty_faces
        flip_order = self._flip_order if network_input.is_flipped else None
        return self.decode_outputs(outputs).apply_affine(network_input.to_original, flip_order)

    def decode_outputs(self, outputs: NamedArrays) -> Faces:
        """Return a face for each row. Outputs not trained for the face's domain are missing."""
        scores = outputs["scores"][:, self.domain_indices]
        domains = scores.argmax(axis=1)
        attributes = {}
        for attribute, domain_mask in self._attribute_domain_masks:
            values, is_trained = outputs[attribute.name], domain_mask[domains]
            if attribute.is_numeric:
                attributes[attribute.name] = np.where(is_trained, values, np.nan)
            else:
                class_names = np.array([*attribute.classes, None], object)
                attributes[attribute.name] = class_names[np.where(is_trained, values.argmax(1), -1)]
        landmarks = None
        if self._scheme:
            landmark_mask = self._landmark_masks[domains, :, None]
            landmarks = np.where(landmark_mask, outputs["landmarks"], np.nan)
        faces = Faces.from_arrays(
            outputs["boxes"],
            scores=scores.max(axis=1),
            domain=self._domain_names[domains],
            landmarks=landmarks,
            attributes=attributes,
        )
        return replace(faces, scheme=self._scheme.name if self._scheme else None)


def merge_detections(
    candidates: list[Faces],
    width: int,
    height: int,
    nms_iou: float,
    large_face_size: float = np.inf,
    candidate_filter: CandidateFilter | None = None,
) -> Faces:
    """Clip the candidates of all network inputs to the image, and apply NMS across domains.

    Args:
        candidates: the faces of each network input, in pixels of the original image.
        width: the image's width.
        height: the image's height.
        nms_iou: the IoU threshold of NMS.
        large_face_size: a box with a longer edge also suppresses the lower-scoring boxes that
            it contains, which are usually parts of the same face.
        candidate_filter: applied before NMS, so that a box that it rejects suppresses no other.

    Returns:
        The faces in descending order of score.
    """
    faces = Faces.concatenate(candidates)
    boxes = faces.boxes.clip(0, np.array([width, height, width, height], np.float32))
    is_candidate = compute_areas(boxes) > 0
    if candidate_filter:
        is_candidate &= candidate_filter(replace(faces, boxes=boxes), width, height)
    visible_indices = np.flatnonzero(is_candidate)
    keep_indices = visible_indices[
        nms(boxes[visible_indices], faces.scores[visible_indices], nms_iou)
    ]
    nms_boxes = boxes[keep_indices]
    large_ranks = np.flatnonzero(compute_long_edges(nms_boxes) > large_face_size)
    if len(large_ranks):
        intersections = compute_intersection_areas(nms_boxes, nms_boxes[large_ranks])
        is_contained = intersections > _CONTAINMENT_FRACTION * compute_areas(nms_boxes)[:, None]
        has_lower_score = np.arange(len(nms_boxes))[:, None] > large_ranks
        keep_indices = keep_indices[~(is_contained & has_lower_score).any(axis=1)]
    return replace(faces, boxes=boxes)[keep_indices]


def mask_small_face_attributes(faces: Faces, min_size: float) -> Faces:
    """Return `faces` with missing attributes where a box's long edge is below `min_size`."""
    is_small = compute_long_edges(faces.boxes) < min_size
    if not is_small.any():
        return faces
    attributes = {name: column.copy() for name, column in faces.attributes.items()}
    for column in attributes.values():
        column[is_small] = None if column.dtype == object else np.nan
    return replace(faces, attributes=attributes)
