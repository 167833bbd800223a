"""Conversion of source items to records, and of all records to the dataset's metadata."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import ATTRIBUTES, DOMAINS, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE, LandmarkScheme
from anyface_pl.datasets.coordinates import convert_to_pixel_coordinates
from anyface_pl.datasets.image_validation import ImageInfo
from anyface_pl.datasets.label_parser import LabelParser
from anyface_pl.datasets.landmark_mapping import LandmarkMapper
from anyface_pl.datasets.notes import Note, format_note
from anyface_pl.datasets.pseudo_labels import PseudoLabeler, count_labels
from anyface_pl.datasets.recipe import Recipe
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.text_parsing import normalize_text
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.preparation_log import PreparationLog
from anyface_pl.shards.record import Record

_MAX_INVALID_FRACTION = 0.25


class RecordVariants(NamedTuple):
    """An image's record for train and dev, and for val and test.

    The two records are equal unless `--fill` added labels, which reported splits never contain.
    `filled_counts` counts those labels by task.
    """

    training: Record
    reported: Record
    filled_counts: dict[str, int]


class RecordBuilder:
    """Call `build_records` for every image, and then `build_dataset_info`."""

    def __init__(
        self, recipe: Recipe, log: PreparationLog, pseudo_labeler: PseudoLabeler | None
    ) -> None:
        self._recipe, self._log, self._pseudo_labeler = recipe, log, pseudo_labeler
        self._label_parser = LabelParser(recipe, log)
        self._landmark_mapper = LandmarkMapper(recipe, log)
        self._scheme: LandmarkScheme | None = None
        self._face_count = 0
        self._domains: set[str] = set()
        self._attribute_names: set[str] = set()
        self._group_names: set[str] = set()
        self._model_tasks: set[str] = set()

    def build_records(self, item: SourceItem, image_info: ImageInfo) -> RecordVariants | None:
        """Return an image's records, or None if a model could not supply its missing box."""
        faces, keep_indices = self._label_parser.parse_faces(item)
        landmarks, scheme = self._landmark_mapper.map_landmarks(item, keep_indices)
        faces = convert_to_pixel_coordinates(
            replace(faces, landmarks=landmarks), item, image_info, scheme, self._recipe, self._log
        )
        if scheme is FIVE:
            self._landmark_mapper.sample_geometry(faces.landmarks, item.location)
        self._scheme = scheme or self._scheme
        has_missing_box = bool(np.isnan(faces.boxes).any())
        record = self._make_record(item, image_info, faces)
        if self._pseudo_labeler:
            is_unlabelled = not (len(faces) or item.face_rows or self._recipe.exhaustive)
            is_unlabelled &= self._recipe.unlabelled != "background"
            records = self._add_model_labels(record, item, has_missing_box or is_unlabelled)
        elif has_missing_box:
            raise UserError(
                f"{item.location} has no box for a face. Name a table's box columns "
                "(--column x1=NAME), detect the box with a model (--model FILE), derive it from "
                "the landmarks (--box-from-points L,T,R,B), or pass --crops if each image is one "
                "face crop."
            )
        else:
            records = RecordVariants(record, record, {})
        if records:
            faces = records.training.faces
            self._face_count += len(faces)
            self._domains.update(faces.domain)
            self._attribute_names.update(faces.attributes)
            self._group_names.update(record.groups)
        return records

    def build_dataset_info(self, name: str) -> DatasetInfo:
        """Validate the dataset as a whole, and return its metadata."""
        self._label_parser.validate_classes()
        self._reject_systematic_errors()
        self._landmark_mapper.validate_geometry()
        self._record_missing_labels()
        recipe, labeler = self._recipe, self._pseudo_labeler
        domains = [domain for domain in DOMAINS if domain in self._domains] or [recipe.domain]
        declarations = self._label_parser.attributes | {
            attribute.name: attribute
            for attribute in (labeler.attributes if labeler else ())
            if attribute.name not in self._label_parser.attributes
        }
        attributes = [
            attribute
            for attribute in declarations.values()
            if attribute.name in self._attribute_names
        ]
        if labeler and "landmarks" in self._model_tasks:
            self._scheme = labeler.scheme
        exhaustive = recipe.exhaustive
        if exhaustive is None:  # Derived or predicted boxes may omit faces.
            is_derived = "boxes" in self._model_tasks or recipe.crop_box or recipe.box_from_points
            exhaustive = bool(self._face_count and not is_derived)
        return DatasetInfo(
            name,
            LabelSchema(domains, self._scheme, attributes),
            exhaustive=exhaustive,
            crops=recipe.crop_box is not None,
            protocol=recipe.protocol,
            credit=recipe.credit,
            terms=recipe.terms,
        )

    def _make_record(self, item: SourceItem, image_info: ImageInfo, faces: Faces) -> Record:
        tasks = {"boxes", *faces.attributes, *(["landmarks"] if faces.landmarks.size else [])}
        return Record(
            item.name,
            faces,
            *image_info.size,
            person=normalize_text(item.fields.get("person", "")) or None,
            source_image_id=normalize_text(item.fields.get("photo", "")).lower() or None,
            groups=self._label_parser.parse_groups(item),
            subsets=item.fields.get("subset", "").lower().split(),
            face_subsets=item.face_subsets,
            pairs=item.pairs,
            source_id=item.source_id,
            labelled_by={
                task: author for task, author in self._recipe.labelled_by.items() if task in tasks
            },
        )

    def _add_model_labels(
        self, record: Record, item: SourceItem, needs_boxes: bool
    ) -> RecordVariants | None:
        labeler = self._pseudo_labeler
        assert labeler is not None
        labels = labeler.label_image(record.faces, item, self._log, needs_boxes=needs_boxes)
        if labels is None:
            return None
        tasks = {*labels.filled_counts, *(["boxes"] if needs_boxes else [])}
        self._model_tasks |= tasks
        authors = dict(record.labelled_by)
        for task in sorted(tasks):
            source_author = authors.get(task, "the source")
            is_mixed = count_labels(record.faces, task) > 0
            authors[task] = f"{source_author} and {labeler.name}" if is_mixed else labeler.name
        box_authors = record.labelled_by | ({"boxes": labeler.name} if needs_boxes else {})
        return RecordVariants(
            replace(record, faces=labels.faces, labelled_by=authors),
            replace(record, faces=labels.box_faces, labelled_by=box_authors),
            labels.filled_counts,
        )

    def _reject_systematic_errors(self) -> None:
        for note in (Note.BOX_EMPTY, Note.BOX_OUTSIDE, Note.LANDMARKS_FAR_FROM_BOX):
            count = self._log.notes[note]
            max_count = max(self._face_count * _MAX_INVALID_FRACTION, 1)
            if count and (count > max_count or count == self._face_count):
                description = format_note(note, count, self._log.first_locations[note])
                raise UserError(
                    f"{description}. That is too many among {self._face_count:,} faces for "
                    "isolated errors. Check the order of the columns, and whether they are "
                    "pixels or fractions (--normalised)."
                )

    def _record_missing_labels(self) -> None:
        recipe, log = self._recipe, self._log
        for name in sorted(recipe.attributes.keys() - self._attribute_names):
            if name not in ATTRIBUTES:
                raise UserError(f"No face has a value for {name!r}. Check the field's spelling.")
            log.record_remark(Note.ATTRIBUTE_EMPTY.with_detail(name))
        for name in sorted(recipe.groups.keys() - self._group_names):
            log.record_remark(Note.GROUP_EMPTY.with_detail(name))
        if self._pseudo_labeler and not self._model_tasks:
            log.record_remark(Note.MODEL_UNUSED)
        if not self._face_count and not recipe.exhaustive:
            log.record_remark(Note.NO_LABELS)
