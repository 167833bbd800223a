"""The unified label space of a model that is trained on a mixture of datasets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anyface_pl.core.errors import UserError, get_choice
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import ATTRIBUTES, DOMAINS, HUMAN_DOMAIN, Attribute, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE, SCHEMES, LandmarkScheme
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import Mixture

AUTO = "auto"
# The targets that AnyFace++ assigns to every animal and cartoon face.
_UNSURE_TARGETS = {"age": 101.0, "gender": "unsure", "emotion": "unsure"}


class LabelSpace:
    """Derives a model's outputs from the manifests, and maps each dataset's labels to them.

    Args:
        mixture: The training datasets.
        scheme: A landmark scheme's name, None for no landmarks, or "auto" for the scheme that the
            datasets share, with "five" as the fallback.
        attributes: Attribute names, or "auto" for all that the datasets label.
        domains: Domains that get a score output even if no dataset contains them.
        unsure: Whether non-human faces get the attribute targets of the AnyFace++ paper.

    Attributes:
        labels: The model's label schema.
        trained_tasks: See `ModelMetadata`.
        trained_landmarks: See `ModelMetadata`.
        class_frequencies: Maps an attribute to the expected face count of each class per sample.
    """

    def __init__(
        self,
        mixture: Mixture,
        *,
        scheme: str | None = AUTO,
        attributes: str | Sequence[str] = AUTO,
        domains: Sequence[str] = (),
        unsure: bool = False,
    ) -> None:
        self._unsure = unsure
        self._datasets = [
            (mixture.datasets[name].info, mixture.datasets[name].get_split("train").coverage)
            for name in mixture.sampling_fractions
        ]
        labeled_domains = {domain for _, coverage in self._datasets for domain in coverage.tasks}
        if not labeled_domains:
            raise UserError(
                "No dataset in data.mix has a labeled face in its train split. Add one that does."
            )
        extra_domains = set(LabelSchema(list(domains)).domains)  # validates the names
        self.labels = LabelSchema(
            sorted(labeled_domains | extra_domains, key=DOMAINS.index),
            self._resolve_scheme(scheme),
            self._resolve_attributes(attributes),
        )
        # If all datasets are crops, their approximate boxes are the only regression targets.
        self._has_only_crops = all(
            info.crops for info, coverage in self._datasets if coverage.face_count
        )
        self.trained_landmarks = self._collect_trained_landmarks()
        self.trained_tasks = self._collect_trained_tasks()
        self.class_frequencies = {
            attribute.name: [
                self._compute_class_frequency(mixture, attribute.name, class_name)
                for class_name in attribute.classes
            ]
            for attribute in self.labels.attributes
        }

    def map_labels(self, faces: Faces, info: DatasetInfo) -> Faces:
        """Convert faces of the dataset `info` to the model's landmark scheme and attributes."""
        source_scheme, target_scheme = info.labels.scheme, self.labels.scheme
        landmarks = faces.landmarks[:, :0]
        if source_scheme and target_scheme and faces.landmarks.shape[1]:
            landmarks = source_scheme.convert_landmarks(faces.landmarks, target_scheme)
        columns = {}
        for attribute in self.labels.attributes:
            name = attribute.name
            if name in faces.attributes:
                columns[name] = faces.attributes[name]
            if self._unsure and name in _UNSURE_TARGETS and (faces.domain != HUMAN_DOMAIN).any():
                if name in columns:
                    columns[name] = columns[name].copy()
                elif attribute.is_numeric:
                    columns[name] = np.full((len(faces), 2), np.nan, np.float32)
                else:
                    columns[name] = np.full(len(faces), None, object)
                columns[name][faces.domain != HUMAN_DOMAIN] = _UNSURE_TARGETS[name]
        approximate = faces.approximate & (not self._has_only_crops)
        return replace(faces, landmarks=landmarks, attributes=columns, approximate=approximate)

    def _resolve_scheme(self, name: str | None) -> LandmarkScheme | None:
        used_schemes: dict[str, LandmarkScheme] = {}
        for info, coverage in self._datasets:
            if (scheme := info.labels.scheme) and coverage.landmarks:
                expected_count = used_schemes.setdefault(scheme.name, scheme).landmark_count
                if scheme.landmark_count != expected_count:
                    raise UserError(
                        f"Two datasets declare different schemes named {scheme.name!r}, with "
                        f"{expected_count} and {scheme.landmark_count} landmarks. Rename one."
                    )
        if name == AUTO:
            return FIVE if len(used_schemes) > 1 else next(iter(used_schemes.values()), None)
        return None if name is None else get_choice("model.scheme", name, SCHEMES | used_schemes)

    def _resolve_attributes(self, names: str | Sequence[str]) -> list[Attribute]:
        labeled_attributes: dict[str, Attribute] = {}
        for info, coverage in self._datasets:
            for attribute in info.labels.attributes:
                if attribute.name in coverage.classes or attribute.name in coverage.ranges:
                    merged_attribute = labeled_attributes.get(attribute.name, attribute)
                    labeled_attributes[attribute.name] = _merge_attributes(
                        merged_attribute, attribute
                    )
        if isinstance(names, str):
            names = list(labeled_attributes) if names == AUTO else [names]
        attributes = [
            get_choice("model.attributes", name, ATTRIBUTES | labeled_attributes) for name in names
        ]
        return list(map(_add_unsure_target, attributes)) if self._unsure else attributes

    def _collect_trained_landmarks(self) -> dict[str, list[int]]:
        indices_by_domain: dict[str, set[int]] = defaultdict(set)
        for info, coverage in self._datasets:
            if not (info.labels.scheme and self.labels.scheme):
                continue
            for domain, face_counts in coverage.landmarks.items():
                # A probe face has 0 for labeled landmarks and NaN for the others.
                probe_landmarks = np.where(
                    np.array(face_counts)[None, :, None], np.zeros(2), np.nan
                )
                converted_landmarks = info.labels.scheme.convert_landmarks(
                    probe_landmarks, self.labels.scheme
                )
                indices_by_domain[domain] |= set(
                    np.flatnonzero(converted_landmarks[0, :, 0] == 0).tolist()
                )
        return {
            domain: sorted(landmark_indices)
            for domain, landmark_indices in indices_by_domain.items()
            if landmark_indices
        }

    def _collect_trained_tasks(self) -> dict[str, list[str]]:
        domains_by_task: dict[str, set[str]] = defaultdict(set)
        for task in ("boxes", *(attribute.name for attribute in self.labels.attributes)):
            has_unsure_target = self._unsure and task in _UNSURE_TARGETS
            for _, coverage in self._datasets:
                for domain, face_counts in coverage.tasks.items():
                    if task in face_counts or (has_unsure_target and domain != HUMAN_DOMAIN):
                        domains_by_task[task].add(domain)
        if self.trained_landmarks:
            domains_by_task["landmarks"] = set(self.trained_landmarks)
        return {
            task: sorted(domains, key=DOMAINS.index) for task, domains in domains_by_task.items()
        }

    def _compute_class_frequency(
        self, mixture: Mixture, attribute_name: str, class_name: str
    ) -> float:
        frequency = 0.0
        for info, coverage in self._datasets:
            face_count = coverage.classes.get(attribute_name, {}).get(class_name, 0)
            if self._unsure and class_name == _UNSURE_TARGETS.get(attribute_name):
                face_count += sum(
                    face_counts["boxes"]
                    for domain, face_counts in coverage.tasks.items()
                    if domain != HUMAN_DOMAIN
                )
            image_count = mixture.datasets[info.name].get_split("train").image_count
            expected_record_count = (
                mixture.sampling_fractions[info.name] * mixture.records_per_sample[info.name]
            )
            frequency += expected_record_count * face_count / image_count
        return frequency


def _add_unsure_target(attribute: Attribute) -> Attribute:
    if attribute.name not in _UNSURE_TARGETS:
        return attribute
    classes = [] if attribute.is_numeric else ["unsure"]
    return _merge_attributes(attribute, replace(attribute, classes=classes, range=[101.0]))


def _merge_attributes(attribute_a: Attribute, attribute_b: Attribute) -> Attribute:
    """Return the union of the ranges or classes of two declarations of one attribute."""
    if attribute_a.kind != attribute_b.kind:
        raise UserError(
            f"Attribute {attribute_a.name!r} is numeric in one dataset and categorical in another. "
            "Rename it in one of them."
        )
    if attribute_a.is_numeric:
        bounds = [*attribute_a.range, *attribute_b.range]
        return replace(attribute_a, range=[min(bounds), max(bounds)])
    return replace(
        attribute_a, classes=list(dict.fromkeys([*attribute_a.classes, *attribute_b.classes]))
    )
