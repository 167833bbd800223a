"""The schema of a recipe: how to read one dataset, and what its labels mean."""

import re
from importlib import import_module
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, field_validator, model_validator

from anyface_pl.core.label_schema import ATTRIBUTES
from anyface_pl.core.landmark_schemes import BOX_NORMALIZER, SCHEMES, LandmarkScheme
from anyface_pl.core.validation import Fraction, PositiveInt
from anyface_pl.datasets.readers.base import Reader, RecipeContext, StrictModel, UnlabelledPolicy

FORMAT_VERSION = 1
# Modules are imported on demand, so that unused readers add no import time.
_READER_CLASS_PATHS = {
    "affectnet_arrays": "emotion.AffectNetArrayReader",
    "coco": "coco.CocoReader",
    "cofw": "matlab.CofwReader",
    "cvat": "cvat.CvatReader",
    "fer_csv": "emotion.FerCsvReader",
    "images": "images.ImageReader",
    "label_studio": "label_studio.LabelStudioReader",
    "labelme": "labelme.LabelMeReader",
    "lfw": "lfw.LfwReader",
    "line_lists": "table.LineListReader",
    "mat": "matlab.MatReader",
    "points": "points.PointsReader",
    "rafdb": "emotion.RafDbReader",
    "retinaface": "retinaface.RetinaFaceReader",
    "table": "table.TableReader",
    "voc": "voc.VocReader",
    "wider": "wider.WiderReader",
    "yolo": "yolo.YoloReader",
}

_LOWERCASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Domain = Annotated[Literal["human", "animal", "cartoon"], _LOWERCASE]
SplitName = Literal["train", "dev", "val", "test"]
BoxEdges = tuple[float, float, float, float]


class FieldSource(StrictModel):
    """The field that a value is read from.

    Attributes:
        field: Its name, if it differs from the name of the attribute or group.
        codes: Maps the source's text to a class name, an interval, or None for no value.
    """

    field: str | None = None
    codes: dict[str, str | tuple[float, float] | None] = Field(default={})


class AttributeSource(FieldSource):
    """The field of an attribute, and optionally its type and its permitted values."""

    kind: Annotated[Literal["categorical", "numeric"] | None, _LOWERCASE] = None
    classes: list[str] = Field(default=[])
    range: tuple[float, float] | None = None


class LookupTable(StrictModel):
    """A table that adds fields to each image, such as the age of each subject.

    Attributes:
        files: A path pattern for the table. If no file matches, no field is added.
        key: The image's field to join on.
        column: The table's column to join on.
        fields: The columns to add as fields.
    """

    files: str
    key: str
    column: str
    fields: list[str]


class SchemeDeclaration(StrictModel):
    """A landmark scheme as a recipe declares it. The keys are those of a stored scheme."""

    name: str
    points: PositiveInt
    flip_pairs: list[list[int]] | None = None
    normalisers: dict[str, list[list[int]]] = Field(default={})
    normaliser: str = BOX_NORMALIZER
    converts_to: dict[str, list[list[int]]] = Field(default={})

    @model_validator(mode="after")
    def _check_builtin_schemes(self) -> Self:
        if self.name in SCHEMES:
            raise ValueError(f"{self.name} is built in: write only its name, or rename yours")
        for target, index_groups in self.converts_to.items():
            if target in SCHEMES and len(index_groups) != SCHEMES[target].landmark_count:
                raise ValueError(
                    f"converts_to.{target} needs {SCHEMES[target].landmark_count} lists"
                )
        return self


class SplitRule(StrictModel):
    """The `split` section. `val`, `test` and `dev` are fractions, or lists of values of `by`."""

    by: str | None = None
    val: Fraction | list[str] = 0.15
    test: Fraction | list[str] = 0.0
    dev: Fraction | list[str] = 0.05
    dev_limit: PositiveInt = 1000
    official: bool = True
    codes: dict[str, SplitName] = Field(default={})
    lists: dict[SplitName, str] = Field(default={})
    sizes: dict[Literal["val", "test"], int] = Field(default={})


class Recipe(StrictModel):
    """A recipe. docs/recipes.md describes every key."""

    format: int = FORMAT_VERSION
    name: str | None = Field(default=None, pattern=r"^\w[\w.\-]*$")
    credit: str = ""
    terms: str = ""
    get: str = ""
    read: list[Reader]
    alternatives: bool = False
    lookup: LookupTable | None = None
    domain: Domain = "human"
    classes: dict[str, Domain] = Field(default={})
    scheme: InstanceOf[LandmarkScheme] | Literal["none"] | None = None
    keypoints: list[str] = Field(default=[])
    attributes: dict[str, AttributeSource] = Field(default={})
    groups: dict[str, FieldSource] = Field(default={})
    exhaustive: bool | None = None
    unlabelled: Annotated[UnlabelledPolicy | None, _LOWERCASE] = None
    crop_box: BoxEdges | None = None
    box_from_points: BoxEdges | None = None
    one_based: bool = False
    frame: Literal["upright", "stored"] = "upright"
    leave_out: dict[str, re.Pattern[str]] = Field(default={})
    merge_identical: bool = False
    labelled_by: dict[str, str] = Field(default={})
    protocol: str | None = None
    split: SplitRule = Field(default_factory=SplitRule)

    @property
    def landmark_scheme(self) -> LandmarkScheme | None:
        """The scheme that the recipe names or declares, if any."""
        return self.scheme if isinstance(self.scheme, LandmarkScheme) else None

    @field_validator("read", mode="before")
    @classmethod
    def _build_readers(cls, entries: list[dict[str, Any]]) -> list[Reader]:
        readers = []
        for entry in entries:
            options = dict(entry)
            name = str(options.pop("reader", None)).lower()
            if name not in _READER_CLASS_PATHS:
                raise ValueError(
                    f"reader must be one of {', '.join(_READER_CLASS_PATHS)}, got {name!r}"
                )
            module_name, _, class_name = _READER_CLASS_PATHS[name].partition(".")
            module = import_module(f"anyface_pl.datasets.readers.{module_name}")
            readers.append(getattr(module, class_name).model_validate(options))
        return readers

    @field_validator("scheme", mode="before")
    @classmethod
    def _build_scheme(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return LandmarkScheme.from_dict(SchemeDeclaration.model_validate(value).model_dump())
        name = value.lower() if isinstance(value, str) else value
        if name not in (None, "none", *SCHEMES):
            raise ValueError(
                f"choose {', '.join(SCHEMES)} or none, or declare your own scheme in a recipe"
            )
        return SCHEMES.get(name, name)

    @field_validator("attributes", "groups", mode="before")
    @classmethod
    def _expand_field_names(cls, value: Any) -> Any:
        if isinstance(value, list):
            return {str(name): {} for name in value}
        if isinstance(value, dict):
            return {name: options or {} for name, options in value.items()}
        return value

    @field_validator("leave_out", mode="before")
    @classmethod
    def _convert_value_lists(cls, value: Any) -> Any:
        """Convert each list of literal values to a regular expression."""
        if not isinstance(value, dict):
            return value
        return {
            name: "|".join(re.escape(str(entry)) for entry in rule)
            if isinstance(rule, list)
            else rule
            for name, rule in value.items()
        }

    @field_validator("crop_box")
    @classmethod
    def _check_crop_box(cls, box: BoxEdges | None) -> BoxEdges | None:
        if box and not (-0.5 <= box[0] < box[2] <= 1.5 and -0.5 <= box[1] < box[3] <= 1.5):
            raise ValueError("expected x1, y1, x2, y2 as fractions of the image size")
        return box

    @model_validator(mode="after")
    def _set_reader_context(self) -> Self:
        landmark_count = self.landmark_scheme.landmark_count if self.landmark_scheme else 0
        if self.keypoints and len(self.keypoints) != landmark_count:
            raise ValueError("keypoints must have one entry for each landmark of `scheme`")
        attribute_fields = [source.field or name for name, source in self.attributes.items()]
        other_fields = [source.field or name for name, source in self.groups.items()]
        other_fields += [*self.leave_out, self.split.by or ""]
        context = RecipeContext(
            landmark_count,
            has_crops=bool(self.crop_box),
            attribute_fields=frozenset(map(str.lower, [*attribute_fields, *ATTRIBUTES])),
            other_fields=frozenset(map(str.lower, other_fields)),
            unlabelled=self.unlabelled,
        )
        for reader in self.read:
            reader.set_context(context)
        return self
