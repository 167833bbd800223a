"""Conversion of a source's text fields to domains, attributes and groups."""

import re
import shlex
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import ATTRIBUTES, DOMAINS, Attribute
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.recipe import AttributeSource, FieldSource, Recipe
from anyface_pl.datasets.source_item import Row, SourceItem
from anyface_pl.datasets.text_parsing import MAX_MAGNITUDE, MISSING_VALUES, normalize_text
from anyface_pl.shards.preparation_log import PreparationLog

type AttributeValue = str | tuple[float, float] | None

_SYNONYMS = {
    "gender": {"f": "female", "woman": "female", "m": "male", "man": "male"},
    "emotion": {
        "anger": "angry",
        "disgusted": "disgust",
        "fearful": "fear",
        "happiness": "happy",
        "sadness": "sad",
        "surprised": "surprise",
    },
}
_MAX_AGE = 125
_MAX_LISTED_CLASSES = 30
_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_INTERVAL = re.compile(
    rf"{_NUMBER}(?:\s*(?:-|\u2013|to)\s*{_NUMBER})?|[(\[]{_NUMBER},\s*{_NUMBER}[)\]]"
)
_DATE = re.compile(r"\d[-/ ][a-z]{3}\b|\b[a-z]{3}[-/ ]\d|\d+[-/.]\d+[-/.]\d")


class LabelParser:
    """Applies a recipe's declarations. Age, gender and emotion need no declaration.

    Attributes:
        attributes: The declaration of each attribute that a face may have.
    """

    def __init__(self, recipe: Recipe, log: PreparationLog) -> None:
        self._recipe, self._log = recipe, log
        self._sources = {name: AttributeSource() for name in ATTRIBUTES} | recipe.attributes
        self._field_names = {
            name: (source.field or name).lower() for name, source in self._sources.items()
        }
        self.attributes = {
            name: _declare_attribute(name, source) for name, source in self._sources.items()
        }
        self._domain_by_class = {
            normalize_text(name).lower(): domain for name, domain in recipe.classes.items()
        }
        self._class_counts = Counter[str]()
        self._matched_classes: set[str] = set()
        self._group_spellings: dict[tuple[str, str], str] = {}

    def parse_faces(self, item: SourceItem) -> tuple[Faces, np.ndarray]:
        """Set the domains and attributes of an item's faces, and drop objects of other classes.

        Returns:
            The remaining faces, and their (M,) indices in `item.faces`.
        """
        faces = item.faces
        if not item.face_rows and item.fields.keys().isdisjoint(
            ["domain", *self._field_names.values()]
        ):
            domains = np.full(len(faces), self._recipe.domain, object)
            return replace(faces, domain=domains), np.arange(len(faces))
        rows = [(location, item.fields | fields) for location, fields in item.face_rows]
        rows = rows or [(item.location, item.fields)] * len(faces)
        domains = np.array(
            [self._parse_domain(fields, location) for location, fields in rows], object
        )
        keep_indices = np.flatnonzero(domains.astype(bool))
        attributes = self._parse_attributes([rows[index] for index in keep_indices])
        faces = replace(faces, domain=domains)[keep_indices]
        return replace(faces, attributes=attributes), keep_indices

    def parse_groups(self, item: SourceItem) -> dict[str, str]:
        """Return the item's value in each group. Values that differ only in case are merged."""
        groups = {}
        for name, source in self._recipe.groups.items():
            text = normalize_text(item.fields.get((source.field or name).lower(), ""))
            value = _decode_value(source, text)
            if isinstance(value, str) and value:
                groups[name] = self._group_spellings.setdefault((name, value.lower()), value)
        return groups

    def validate_classes(self) -> None:
        """Raise if the face classes are ambiguous or unmatched. Call this after the last item."""
        class_names = self._class_counts.keys() - {""}
        top_counts = self._class_counts.most_common(_MAX_LISTED_CLASSES)
        class_summary = ", ".join(f"{name!r} ({count:,})" for name, count in top_counts)
        if len(self._class_counts) > _MAX_LISTED_CLASSES:
            class_summary += f" and {len(self._class_counts) - _MAX_LISTED_CLASSES:,} more"
        if self._domain_by_class:
            unmatched_classes = [
                name for name in self._domain_by_class if name not in self._matched_classes
            ]
            has_dropped_boxes = any(
                key.startswith(Note.BOX_CLASS_DROPPED) for key in self._log.notes
            )
            if unmatched_classes and (has_dropped_boxes or not self._matched_classes):
                raise UserError(
                    f"No box has the class {' or '.join(unmatched_classes)}. The classes, with "
                    f"their box counts, are: {class_summary or 'none'}. Correct --class."
                )
        elif len(class_names) > 1 and not class_names <= {*DOMAINS}:
            domain = self._recipe.domain
            raise UserError(
                "The labels have several classes. With their box counts, they are: "
                f"{class_summary}. If all of them are faces, pass --class "
                f"{shlex.quote(f'*={domain}')}. Otherwise pass --class NAME={domain} once for "
                "each class that is a face; boxes of the other classes become background."
            )
        else:
            for name in class_names - {"0", "face", *DOMAINS}:
                self._log.record_remark(Note.SINGLE_CLASS.with_detail(name))

    def _parse_domain(self, fields: dict[str, str], location: str) -> str | None:
        """Return a face's domain, or None if its class is not a face class."""
        if domain := fields.get("domain", "").lower():
            if domain not in DOMAINS:
                raise UserError(
                    f"{location}: domain must be one of {', '.join(DOMAINS)}, got {domain!r}."
                )
            return domain
        if "class" not in fields:
            return self._recipe.domain
        class_name = normalize_text(fields["class"]).lower()
        self._class_counts[class_name] += 1
        if not self._domain_by_class:
            return class_name if class_name in DOMAINS else self._recipe.domain
        matches = [
            key for key in (class_name, fields.get("class_id")) if key in self._domain_by_class
        ]
        matches += [key for key in self._domain_by_class if fnmatchcase(class_name, key)]
        if not matches:
            self._log.record_issue(Note.BOX_CLASS_DROPPED.with_detail(class_name), location)
            return None
        self._matched_classes.update(filter(None, matches))
        return self._domain_by_class[matches[0] or ""]

    def _parse_attributes(self, rows: list[Row]) -> dict[str, np.ndarray]:
        columns = {}
        for name, attribute in self.attributes.items():
            cells = [
                (row.get(self._field_names[name], "").strip(), location) for location, row in rows
            ]
            values = [
                self._parse_value(attribute, text, location) if text else None
                for text, location in cells
            ]
            if all(value is None for value in values):
                continue
            if attribute.is_numeric:
                columns[name] = np.array([value or (np.nan,) * 2 for value in values], np.float32)
            else:
                columns[name] = np.array(values, object)
        return columns

    def _parse_value(self, attribute: Attribute, text: str, location: str) -> AttributeValue:
        name = attribute.name
        value = _decode_value(self._sources[name], text)
        if value is None:
            self._log.record_issue(Note.ATTRIBUTE_UNCERTAIN.with_detail(name), location)
            return None
        if isinstance(value, tuple) and attribute.is_numeric:
            return value
        normalized_text = normalize_text(str(value)).lower()
        error_prefix = f"{location}: {name} {text!r}"
        remedy = f'Correct it, or map it with --code "{name}:{text}=VALUE" (none for no label).'
        if attribute.is_numeric:
            if normalized_text in MISSING_VALUES:
                return None
            return _parse_interval(attribute, normalized_text, error_prefix, remedy)
        if not attribute.classes:  # "none" may be a class of a user-defined attribute.
            return None if normalized_text in MISSING_VALUES - {"none"} else normalized_text
        classes = {class_name.lower(): class_name for class_name in attribute.classes}
        synonym = _SYNONYMS.get(name, {}).get(normalized_text, "")
        class_name = classes.get(normalized_text) or classes.get(synonym)
        if class_name is None and normalized_text not in MISSING_VALUES:
            raise UserError(
                f"{error_prefix} is not one of {', '.join(attribute.classes)}. {remedy}"
            )
        return class_name


def _decode_value(source: FieldSource, text: str) -> AttributeValue:
    """Return the value of `text` in `source.codes`, or `text` itself if it is not a code."""
    if not source.codes:
        return text
    key = re.sub(r"^(-?\d+)\.0+$", r"\1", text.lower())  # pandas writes the code 1 as 1.0.
    return next((value for code, value in source.codes.items() if code.lower() == key), text)


def _parse_interval(
    attribute: Attribute, text: str, error_prefix: str, remedy: str
) -> tuple[float, float]:
    """Parse "31", "20-29" or "(20, 29)". `error_prefix` and `remedy` are for error messages."""
    match = _INTERVAL.fullmatch(text)
    if match is None:
        if _DATE.search(text):
            remedy = f"A spreadsheet may have converted a range into a date. {remedy}"
        raise UserError(f"{error_prefix} is neither a number nor a range such as 20-29. {remedy}")
    bounds = [float(bound) for bound in match.groups() if bound]
    lower, upper = bounds[0], bounds[-1]
    minimum, maximum = attribute.range or (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if attribute.name == "age":
        minimum, maximum = 0, _MAX_AGE
    if lower > upper:
        raise UserError(f"{error_prefix} has a lower bound above its upper bound. {remedy}")
    if lower < minimum or upper > maximum:
        raise UserError(f"{error_prefix} is not between {minimum:g} and {maximum:g}. {remedy}")
    return lower, upper


def _declare_attribute(name: str, source: AttributeSource) -> Attribute:
    default = ATTRIBUTES.get(name, Attribute(name, "numeric" if source.range else "categorical"))
    return Attribute(
        name,
        source.kind or default.kind,
        source.classes or default.classes,
        list(source.range or default.range),
    )
