"""Construction of an assigner from the `loss.assigner` and `loss.assigner_options` config keys."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ValidationError

from anyface_pl.core.errors import UserError, get_choice
from anyface_pl.losses.assigners.base import Assigner
from anyface_pl.losses.assigners.dynamic import SimOtaAssigner, TaskAlignedAssigner
from anyface_pl.losses.assigners.fcos import FcosAssigner
from anyface_pl.losses.assigners.yolov3 import Yolov3Assigner
from anyface_pl.models.heads.base import Head

AssignerName = Literal["task_aligned", "simota", "range", "anchor"]
_ASSIGNER_CLASSES: dict[str, type[Assigner]] = {
    "task_aligned": TaskAlignedAssigner,
    "simota": SimOtaAssigner,
    "range": FcosAssigner,
    "anchor": Yolov3Assigner,
}


def build_assigner(requested: str | Assigner, options: Mapping[str, Any], head: Head) -> Assigner:
    """Return an assigner that is compatible with `head`, or raise `UserError`.

    Args:
        requested: The name of a built-in assigner, or an instance.
        options: The constructor arguments of a named assigner.
        head: The head to train.
    """
    if isinstance(requested, str):
        try:
            assigner = get_choice("loss.assigner", requested, _ASSIGNER_CLASSES)(**options)
        except ValidationError as error:
            detail = error.errors()[0]
            raise UserError(
                f"loss.assigner_options.{detail['loc'][0]}={detail['input']} is invalid for "
                f"{requested}: {detail['msg']}."
            ) from None
    else:
        assigner = requested
    if reason := assigner.find_incompatibility(head):
        raise UserError(
            f"loss.assigner={requested} cannot train {type(head).__name__}: {reason}. "
            "Leave loss.assigner unset to use the head's default."
        )
    return assigner
