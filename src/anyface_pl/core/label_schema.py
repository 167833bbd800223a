"""Declarations of the labels that a dataset provides or a model predicts."""

from dataclasses import dataclass, field
from typing import Any

from anyface_pl.core.errors import UserError
from anyface_pl.core.landmark_schemes import LandmarkScheme

HUMAN_DOMAIN = "human"
DOMAINS = (HUMAN_DOMAIN, "animal", "cartoon")
TRACK_ID_KEY = "track_id"

# Attribute names share a namespace with the keys of results, loss terms and network outputs.
_RESERVED_NAMES = {
    "box",
    "boxes",
    "score",
    "scores",
    "domain",
    "landmarks",
    "images",
    "total",
    TRACK_ID_KEY,
}


@dataclass(frozen=True)
class Attribute:
    """A categorical or numeric face attribute.

    A recipe may omit `classes` and `range`. The shard writer then infers them from the labels.

    Attributes:
        name: A Python identifier, used as the key in `Faces.attributes`.
        kind: "categorical" or "numeric".
        classes: The class names of a categorical attribute.
        range: The minimum and maximum of a numeric attribute.
    """

    name: str
    kind: str = "categorical"
    classes: list[str] = field(default_factory=list)
    range: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.kind not in ("categorical", "numeric"):
            raise UserError(
                f"Attribute {self.name!r} has kind={self.kind!r}. Use categorical or numeric."
            )
        if not self.name.isidentifier() or self.name in _RESERVED_NAMES:
            raise UserError(
                f"{self.name!r} is not a valid attribute name. Use letters, digits and "
                f"underscores, and avoid the reserved names {', '.join(sorted(_RESERVED_NAMES))}."
            )

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers rather than class names."""
        return self.kind == "numeric"

    def to_dict(self) -> dict[str, Any]:
        """Return the form that manifests and model metadata store."""
        return {
            "name": self.name,
            "kind": self.kind,
            "classes": list(self.classes),
            "range": list(self.range),
        }

    @classmethod
    def from_dict(cls, payload: dict[str, Any]) -> Attribute:
        """Parse the result of `to_dict`."""
        return cls(payload["name"], payload["kind"], payload["classes"], payload["range"])


AGE = Attribute("age", "numeric", range=[0, 100])
GENDER = Attribute("gender", classes=["female", "male"])
EMOTION = Attribute(
    "emotion", classes=["angry", "disgust", "fear", "happy", "sad", "surprise", "neutral"]
)
ATTRIBUTES = {attribute.name: attribute for attribute in (AGE, GENDER, EMOTION)}


@dataclass(frozen=True)
class LabelSchema:
    """The domains, landmark scheme and attributes of one dataset or one model."""

    domains: list[str] = field(default_factory=lambda: [HUMAN_DOMAIN])
    scheme: LandmarkScheme | None = None
    attributes: list[Attribute] = field(default_factory=list)

    def __post_init__(self) -> None:
        if unknown_domains := sorted(set(self.domains) - set(DOMAINS)):
            raise UserError(
                f"Unknown domain {unknown_domains[0]!r}. Choose from {', '.join(DOMAINS)}."
            )

    @property
    def landmark_count(self) -> int:
        """The number of landmarks per face, which is 0 without a scheme."""
        return self.scheme.landmark_count if self.scheme else 0

    def to_dict(self) -> dict[str, Any]:
        """Return the form that manifests and model metadata store."""
        return {
            "domains": list(self.domains),
            "scheme": self.scheme.to_dict() if self.scheme else None,
            "attributes": [attribute.to_dict() for attribute in self.attributes],
        }

    @classmethod
    def from_dict(cls, payload: dict[str, Any]) -> LabelSchema:
        """Parse the result of `to_dict`."""
        return cls(
            domains=payload["domains"],
            scheme=LandmarkScheme.from_dict(payload["scheme"]) if payload["scheme"] else None,
            attributes=[Attribute.from_dict(attribute) for attribute in payload["attributes"]],
        )
