"""An adapter for any timm model that supports feature extraction."""

from contextlib import suppress
from typing import Any, override

import timm
from torch import Tensor

from anyface_pl.core.errors import UserError
from anyface_pl.models.backbones.base import Backbone
from anyface_pl.models.layers import Feature

# The arguments with which vision transformers and Swin, respectively, accept any image size.
_DYNAMIC_SIZE_OPTIONS: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
)


class TimmBackbone(Backbone):
    """A timm model, with the input normalization of its pretrained config.

    Args:
        name: An architecture, optionally with a weights tag, such as "resnet50.a1_in1k".
        pretrained: Whether `load_pretrained` downloads the weights.
    """

    def __init__(self, *, name: str, pretrained: bool = False) -> None:
        super().__init__()
        # A name with ":" is a hub or directory source, which would read files while a model loads.
        if not timm.is_model(name) or ":" in name:
            raise UserError(f"timm has no model {name!r}. `timm.list_models()` lists the names.")
        self.name, self.pretrained = name, pretrained
        self.body = self._create_model(pretrained=False)
        self.mean, self.std = self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"]
        feature_info = self.body.feature_info
        self.features = list(
            map(Feature, feature_info.channels(), feature_info.reduction(), strict=True)
        )
        self.has_nhwc_outputs = getattr(self.body, "output_fmt", None) == "NHWC"

    def _create_model(self, *, pretrained: bool) -> Any:
        try:
            config = timm.get_pretrained_cfg(self.name)
            for options in _DYNAMIC_SIZE_OPTIONS if config and config.fixed_input_size else ({},):
                with suppress(TypeError):
                    return timm.create_model(self.name, pretrained, features_only=True, **options)
        except RuntimeError as error:
            raise UserError(f"timm's {self.name} cannot be a backbone: {error}") from None
        raise UserError(
            f"timm's {self.name} accepts one image size only. Choose another backbone.name."
        )

    @override
    def load_pretrained(self) -> None:
        if not self.pretrained:
            return
        try:
            self.body.load_state_dict(self._create_model(pretrained=True).state_dict())
        except OSError as error:
            raise UserError(
                f"The weights of {self.name} could not be downloaded from the Hugging Face hub "
                f"({type(error).__name__}). Run once with network access, or set "
                "backbone.pretrained=false."
            ) from None

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = self.body(images)
        if self.has_nhwc_outputs:
            return [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
        return list(feature_maps)
