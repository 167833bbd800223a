"""The heterogeneous multi-task loss (AnyFace++, section 3.2), with terms masked by label."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, distributed, nn

from anyface_pl.core.errors import UserError, get_choice
from anyface_pl.core.label_schema import ATTRIBUTES
from anyface_pl.core.validation import NonNegativeFloat
from anyface_pl.losses.assigners.base import Assigner, Assignment, HeadOutputs
from anyface_pl.losses.assigners.factory import AssignerName, build_assigner
from anyface_pl.losses.matched import Matched
from anyface_pl.losses.targets import Targets
from anyface_pl.losses.terms import (
    BoxTerm,
    CategoricalTerm,
    LandmarkTerm,
    NumericTerm,
    PairLoss,
    ScoreTerm,
)
from anyface_pl.losses.weighting import FixedWeighting, UncertaintyWeighting
from anyface_pl.models.heads.base import Head
from anyface_pl.models.priors import Grid, Priors

# Presets name these terms even in runs that lack them.
_OPTIONAL_TERM_NAMES = (*ATTRIBUTES, "domain", "landmarks", "dfl", "centerness")

type AnalyserOutputs = tuple[Head, Tensor, list[Tensor], Targets]
"""An analyser's head, its raw outputs and feature maps for a batch of crops, and their labels."""


class LossOutput(NamedTuple):
    """The loss of a batch. Every field except `total` is detached and covers all ranks.

    Attributes:
        total: The scalar to minimize.
        terms: The unweighted value of each term; 0 if no rank has its labels.
        weights: The weight of each term.
        positive_counts: (levels,) the number of positive priors on each level.
    """

    total: Tensor
    terms: dict[str, Tensor]
    weights: dict[str, Tensor]
    positive_counts: Tensor


class DetectionLoss(nn.Module):
    """Assigns faces to priors and sums the terms. Every term is in the graph on every rank.

    With the built-in assigners and terms, no shape depends on a tensor's values, so the host never
    synchronizes with the device.

    Args:
        head: The detector's head.
        class_counts: For each categorical attribute, the training frequency of each class.
        analyser_head: The analyser's head, if any. The domain, landmark and attribute terms then
            apply to its outputs.
        assigner: A name or an `Assigner`. By default, the one that `head` names.
        assigner_options: The constructor arguments of a named assigner.
        score: A name, or a function from logits and targets to elementwise losses.
        box: A name, or a function from (P, 4) predicted and target boxes to (P,) losses.
        landmarks: The landmark loss.
        age: The loss of every numeric attribute.
        weighting: Whether the term weights are fixed or learned.
        learnt_terms: With learned weights, the groups of terms that each share a weight. The
            other terms use their fixed gains. By default every term has a separate weight.
        gains: The weight of each term by name; 1 for a term that is not listed.
        balanced: The attributes whose classes are weighted by their inverse frequency.
        terms: Additional terms by name, as factories that take `head`. A term receives padding
            rows only if its `supports_padding` attribute is true.
    """

    def __init__(
        self,
        head: Head,
        class_counts: Mapping[str, Sequence[float]] | None = None,
        analyser_head: Head | None = None,
        *,
        assigner: AssignerName | Assigner | None = None,
        assigner_options: Mapping[str, Any] | None = None,
        score: Literal["bce", "focal", "quality_focal"] | PairLoss = "bce",
        box: Literal["giou", "diou", "ciou"] | PairLoss = "ciou",
        landmarks: Literal["wing", "squared", "smooth_l1"] = "wing",
        age: Literal["l1", "squared", "smooth_l1"] = "l1",
        weighting: Literal["fixed", "learnt"] = "fixed",
        learnt_terms: Sequence[Sequence[str]] | None = None,
        gains: Mapping[str, NonNegativeFloat] | None = None,
        balanced: Sequence[str] = (),
        terms: Mapping[str, Callable[[Head], nn.Module]] | None = None,
    ) -> None:
        super().__init__()
        class_counts, gains = class_counts or {}, gains or {}
        self.assigner = build_assigner(assigner or head.assigner, assigner_options or {}, head)
        detector_terms: dict[str, nn.Module] = {"score": ScoreTerm(score), "box": BoxTerm(box)}
        face_terms: dict[str, nn.Module] = {"domain": ScoreTerm("bce")} if analyser_head else {}
        labels = (analyser_head or head).labels
        if labels.scheme:
            face_terms["landmarks"] = LandmarkTerm(landmarks)
        for attribute in labels.attributes:
            frequencies = class_counts.get(attribute.name) if attribute.name in balanced else None
            class_weights = _compute_class_weights(frequencies) if frequencies else None
            face_terms[attribute.name] = (
                NumericTerm(attribute, age)
                if attribute.is_numeric
                else CategoricalTerm(attribute, class_weights)
            )
        custom_terms = {name: make_term(head) for name, make_term in (terms or {}).items()}
        named_terms = detector_terms | face_terms | custom_terms
        self._analyser_term_names = list(face_terms) if analyser_head else []
        self.terms = nn.ModuleList(named_terms.values())
        self.term_names = [*named_terms, *_get_head_term_names(head)]

        known_names = dict.fromkeys([*self.term_names, *_OPTIONAL_TERM_NAMES])
        grouped_names = [name for group in learnt_terms or () for name in group]
        name_options = {"gains": gains, "balanced": balanced, "learnt_terms": grouped_names}
        for key, names in name_options.items():
            for name in names:
                get_choice(f"loss.{key}", name, known_names)
        if len(set(grouped_names)) < len(grouped_names):
            raise UserError(f"loss.learnt_terms={learnt_terms} must list each term at most once.")
        self.weighting = _build_weighting(weighting, gains, learnt_terms, self.term_names)
        self._prior_cache: dict[tuple, Priors] = {}

    def forward(
        self,
        head: Head,
        raw: Tensor,
        feature_maps: list[Tensor],
        targets: Targets,
        analyser_outputs: AnalyserOutputs | None = None,
    ) -> LossOutput:
        """Compute the loss of a batch, in float32.

        Args:
            head: The detector's head.
            raw: The head's (B, A, channels) raw outputs.
            feature_maps: The head's input feature maps.
            targets: The labels of the B images.
            analyser_outputs: The same four values for the analyser, if there is one.

        Returns:
            The total loss and its terms.
        """
        with torch.autocast(raw.device.type, enabled=False):
            outputs = self._add_priors(head, raw, feature_maps)
            if not self.assigner.supports_padding:
                targets = targets.remove_padding()
            with torch.no_grad():
                assignment = self.assigner(outputs, targets)
            matched = analyser_matched = Matched.from_assignment(outputs, targets, assignment)
            if analyser_outputs:
                crop_outputs = self._add_priors(*analyser_outputs[:3])
                analyser_matched = _match_crops(crop_outputs, analyser_outputs[3])

            sums_and_counts = []
            for name, term in zip(self.term_names, self.terms, strict=False):
                term_input = analyser_matched if name in self._analyser_term_names else matched
                if not getattr(term, "supports_padding", False):
                    term_input = term_input.remove_padding()
                sums_and_counts.append(term(term_input))
            head_losses = head.own_terms(matched.raw, matched.priors, matched.assignment.boxes)
            for losses in head_losses.values():
                sums_and_counts.append(matched.total(losses, matched.exact))
            term_sums, term_counts = (
                torch.stack(column) for column in zip(*sums_and_counts, strict=True)
            )
            positive_strides = matched.priors.strides[:, 0].where(matched.valid, 0)
            positive_counts = [(positive_strides == grid.stride).sum() for grid in outputs.grids]
            return self._reduce_terms(term_sums, term_counts, torch.stack(positive_counts))

    def _add_priors(self, head: Head, raw: Tensor, feature_maps: list[Tensor]) -> HeadOutputs:
        grids = head.grids(feature_maps)
        return HeadOutputs(raw, feature_maps, head, grids, self._get_priors(head, grids))

    def _get_priors(self, head: Head, grids: list[Grid]) -> Priors:
        if torch.compiler.is_compiling():  # The compiler inlines them as index arithmetic.
            return head.priors(grids)
        # A tensor that was created in inference mode cannot be saved for a backward pass.
        key = (id(head), *grids, head.anchor_sizes.device, torch.is_inference_mode_enabled())
        if key not in self._prior_cache:
            self._prior_cache[key] = head.priors(grids)
        return self._prior_cache[key]

    def _reduce_terms(
        self, term_sums: Tensor, term_counts: Tensor, positive_counts: Tensor
    ) -> LossOutput:
        """Normalize this rank's `term_sums` by the counts of all ranks, and weight them."""
        statistics, world_size = torch.cat([term_sums, term_counts, positive_counts]).detach(), 1
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(statistics)
            world_size = distributed.get_world_size()
        global_sums, global_counts, global_positive_counts = statistics.split(
            [len(term_sums), len(term_counts), len(positive_counts)]
        )
        normalizers = global_counts.clamp(min=1)
        # DDP averages gradients over ranks, but the ranks' sums add up to one global mean.
        total, weights = self.weighting(term_sums * world_size / normalizers, global_counts > 0)
        return LossOutput(
            total,
            dict(zip(self.term_names, global_sums / normalizers, strict=True)),
            dict(zip(self.term_names, weights, strict=True)),
            global_positive_counts,
        )


def _match_crops(outputs: HeadOutputs, targets: Targets) -> Matched:
    """Assign each face to the only prior of its crop."""
    face_indices = torch.arange(len(targets.boxes), device=targets.boxes.device)
    assignment = Assignment(
        torch.zeros_like(face_indices), face_indices, targets.boxes, valid=targets.valid
    )
    return Matched.from_assignment(outputs, targets, assignment)


def _build_weighting(
    weighting: str,
    gains: Mapping[str, float],
    learnt_terms: Sequence[Sequence[str]] | None,
    term_names: list[str],
) -> FixedWeighting:
    term_gains = [gains.get(name, 1.0) for name in term_names]
    if not get_choice("loss.weighting", weighting, {"fixed": False, "learnt": True}):
        return FixedWeighting(term_gains)
    if learnt_terms is None:
        return UncertaintyWeighting(term_gains)
    groups = [
        [index for index, name in enumerate(term_names) if name in group] for group in learnt_terms
    ]
    return UncertaintyWeighting(term_gains, groups)


def _get_head_term_names(head: Head) -> list[str]:
    priors = Priors(torch.zeros(0, 2), torch.zeros(0, 1), torch.zeros(0, 2))
    return list(head.own_terms(torch.zeros(0, head.channels), priors, torch.zeros(0, 4)))


def _compute_class_weights(class_counts: Sequence[float]) -> list[float]:
    """Return inverse-frequency weights whose mean over faces is 1. Absent classes have weight 0."""
    present_class_count = sum(count > 0 for count in class_counts)
    return [
        sum(class_counts) / (present_class_count * count) if count else 0.0
        for count in class_counts
    ]
