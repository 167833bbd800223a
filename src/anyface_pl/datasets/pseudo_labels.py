"""Labels from a model, for sources that lack boxes, landmarks or attributes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces, get_presence_mask
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.landmark_schemes import FIVE, LandmarkScheme
from anyface_pl.datasets.label_completion import (
    add_missing_faces,
    convert_to_labels,
    fill_missing_labels,
)
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.recipe import Recipe
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.preparation_log import PreparationLog


class PseudoLabels(NamedTuple):
    """The result of labelling one image.

    Attributes:
        faces: The source's faces with every label that the model added.
        box_faces: The source's faces with only the boxes that `needs_boxes` required.
        filled_counts: The number of labels that `faces` has beyond `box_faces`, by task ("boxes",
            "landmarks" or an attribute). Tasks without any are omitted.
    """

    faces: Faces
    box_faces: Faces
    filled_counts: dict[str, int]


class PseudoLabeler:
    """Adds a model's predictions where the source has no label. It never replaces a label.

    Args:
        model: A model name or path that `load` accepts.
        recipe: Provides the domain and the landmark scheme of the dataset.
        fill: What to add besides missing boxes: "faces" (those that a partly labelled image
            lacks), "landmarks", the name of an attribute, or "attributes" for all of them.
        trust: Packages whose classes the model may use.

    Attributes:
        name: The model's name, for `labelled_by`.
        scheme: The scheme of the added landmarks, or None if none are added.
        attributes: The declarations of the added attributes.
    """

    def __init__(
        self,
        model: str | Path,
        recipe: Recipe,
        *,
        fill: Sequence[str] = (),
        trust: Sequence[str] = (),
    ) -> None:
        from anyface_pl.inference.model_loader import load  # May import torch.

        self.predictor = load(model, trust=trust)
        metadata = self.predictor.description
        self.name = f"model {metadata.name} ({Path(model).name})"
        tasks = [
            task for task, domains in metadata.trained_tasks.items() if recipe.domain in domains
        ]
        if "boxes" not in tasks:
            raise UserError(f"{model} was not trained on {recipe.domain} faces. Use another model.")
        available_attributes = {
            attribute.name: attribute
            for attribute in metadata.labels.attributes
            if attribute.name in tasks
        }
        choices = [
            "faces",
            *["landmarks"] * ("landmarks" in tasks),
            *["attributes"] * bool(available_attributes),
        ]
        choices += available_attributes
        if unknown_tasks := [name for name in fill if name not in choices]:
            raise UserError(
                f"--fill {unknown_tasks[0]}: {model} cannot predict this task for {recipe.domain} "
                f"faces. Choose from: {', '.join(choices)}."
            )
        self.attributes = [
            attribute
            for name, attribute in available_attributes.items()
            if {name, "attributes"} & {*fill}
        ]
        self._adds_faces = "faces" in fill
        self._model_labels = metadata.labels
        self.scheme = _choose_scheme(metadata.labels, recipe) if "landmarks" in fill else None
        added_labels = LabelSchema([recipe.domain], self.scheme, self.attributes)
        self._target = DatasetInfo("", added_labels, exhaustive=False, crops=bool(recipe.crop_box))

    def label_image(
        self, faces: Faces, item: SourceItem, log: PreparationLog, *, needs_boxes: bool
    ) -> PseudoLabels | None:
        """Add the model's labels to one image's faces.

        Args:
            faces: The source's faces, in pixels.
            item: The image.
            log: Counts the supplied boxes and the excluded images.
            needs_boxes: The source has no boxes. If `faces` is empty, every detection is added;
                otherwise the largest detection provides the box of its single face.

        Returns:
            None if the image must be excluded, because its labels cannot be matched to one face.
        """
        from anyface_pl.inference.image_sources import BytesSource

        if needs_boxes and len(faces) > 1:
            log.record_issue(Note.EXCLUDED_MULTIPLE_FACES, item.location)
            return None
        fills_labels = bool(self._adds_faces or self.scheme or self.attributes)
        if not needs_boxes and (not fills_labels or item.split in ("val", "test")):
            return PseudoLabels(faces, faces, {})
        assert item.image is not None
        image = item.image if isinstance(item.image, Path) else BytesSource(item.image, item.name)
        detections = self.predictor.predict(image)
        box_faces = _supply_boxes(faces, detections, item, log) if needs_boxes else faces
        if box_faces is None:
            return None
        predictions = convert_to_labels(detections, self._model_labels, self._target.labels)
        filled_faces = fill_missing_labels(box_faces, predictions)
        if self._adds_faces:
            filled_faces = add_missing_faces(filled_faces, predictions, self._target, threshold=0)
        supplied_count = len(box_faces) if needs_boxes else 0
        log.record_issue(Note.MODEL_LABELLED.with_detail("boxes"), item.name, supplied_count)
        filled_counts = {
            task: count
            for task in ("boxes", "landmarks", *filled_faces.attributes)
            if (count := count_labels(filled_faces, task) - count_labels(box_faces, task))
        }
        attributes = {
            name: column
            for name, column in filled_faces.attributes.items()
            if count_labels(filled_faces, name)
        }
        return PseudoLabels(replace(filled_faces, attributes=attributes), box_faces, filled_counts)


def count_labels(faces: Faces, task: str) -> int:
    """Return how many faces have a label for "boxes", "landmarks" or an attribute."""
    if task == "landmarks":
        return int(faces.landmark_mask.any(axis=1).sum())
    column = faces.boxes if task == "boxes" else faces.attributes.get(task)
    return 0 if column is None else int(get_presence_mask(column).sum())


def _choose_scheme(model_labels: LabelSchema, recipe: Recipe) -> LandmarkScheme:
    """Return the recipe's scheme, else `five` if the model converts to it, else the model's."""
    model_scheme = model_labels.scheme
    assert model_scheme is not None
    supported_scheme_names = [model_scheme.name, *model_scheme.converts_to]
    scheme = recipe.landmark_scheme or (
        FIVE if FIVE.name in supported_scheme_names else model_scheme
    )
    if scheme.name not in supported_scheme_names:
        raise UserError(
            f"--fill landmarks: the model's scheme, {model_scheme.name}, does not convert to the "
            f"dataset's, {scheme.name}. Use another model."
        )
    return scheme


def _extract_boxes(detections: Faces) -> Faces:
    return Faces.from_arrays(detections.boxes, domain=detections.domain)


def _supply_boxes(
    faces: Faces, detections: Faces, item: SourceItem, log: PreparationLog
) -> Faces | None:
    if not len(faces):
        return _extract_boxes(detections)
    boxes = detections.boxes[detections.domain == faces.domain[0]]
    areas = compute_areas(boxes)
    if not len(boxes):
        log.record_issue(Note.EXCLUDED_NO_DETECTION, item.name)
    elif len(boxes) > 1 and np.sort(areas)[-2] > areas.max() / 2:
        log.record_issue(Note.EXCLUDED_AMBIGUOUS_FACE, item.name)
    else:
        return replace(faces, boxes=boxes[[areas.argmax()]])
    return None
