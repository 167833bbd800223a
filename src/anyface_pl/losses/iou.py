"""Elementwise intersection over union (IoU) of box tensors, and the losses derived from it.

torchvision's versions of these losses index with a boolean mask, which synchronizes the host with
the device and cannot be compiled with static shapes.
"""

import math

import torch
from torch import Tensor

_EPSILON = 1e-7


def _compute_intersection_and_union(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    left_a, top_a, right_a, bottom_a = boxes_a.unbind(dim=-1)
    left_b, top_b, right_b, bottom_b = boxes_b.unbind(dim=-1)
    width = (right_a.minimum(right_b) - left_a.maximum(left_b)).relu()
    height = (bottom_a.minimum(bottom_b) - top_a.maximum(top_b)).relu()
    intersection = width * height
    area_sum = (right_a - left_a) * (bottom_a - top_a) + (right_b - left_b) * (bottom_b - top_b)
    return intersection, area_sum - intersection


def _compute_enclosing_sizes(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the width and the height of the smallest box that contains both."""
    left_a, top_a, right_a, bottom_a = boxes_a.unbind(dim=-1)
    left_b, top_b, right_b, bottom_b = boxes_b.unbind(dim=-1)
    width = right_a.maximum(right_b) - left_a.minimum(left_b)
    return width, bottom_a.maximum(bottom_b) - top_a.minimum(top_b)


def compute_paired_iou(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the (...) IoU of two broadcastable (..., 4) tensors of xyxy boxes."""
    intersection, union = _compute_intersection_and_union(boxes_a, boxes_b)
    return intersection / union.clamp(min=1e-9)


def compute_giou_loss(pred_boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """Return the (P,) generalized IoU loss (Rezatofighi et al. 2019) of (P, 4) xyxy boxes."""
    intersection, union = _compute_intersection_and_union(pred_boxes, gt_boxes)
    width, height = _compute_enclosing_sizes(pred_boxes, gt_boxes)
    enclosing_area = width * height
    uncovered_fraction = (enclosing_area - union) / (enclosing_area + _EPSILON)
    return 1 - intersection / (union + _EPSILON) + uncovered_fraction


def compute_diou_loss(pred_boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """Return the (P,) distance IoU loss (Zheng et al. 2020) of (P, 4) xyxy boxes."""
    ious = compute_paired_iou(pred_boxes, gt_boxes)
    return 1 - ious + _compute_center_penalty(pred_boxes, gt_boxes)


def compute_ciou_loss(pred_boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """Return the (P,) complete IoU loss (Zheng et al. 2020) of (P, 4) xyxy boxes."""
    ious = compute_paired_iou(pred_boxes, gt_boxes)
    angle_differences = _compute_aspect_angles(gt_boxes) - _compute_aspect_angles(pred_boxes)
    aspect_penalty = (4 / math.pi**2) * angle_differences.square()
    aspect_weights = (aspect_penalty / (1 - ious + aspect_penalty + _EPSILON)).detach()
    center_penalty = _compute_center_penalty(pred_boxes, gt_boxes)
    return 1 - ious + center_penalty + aspect_weights * aspect_penalty


def _compute_center_penalty(pred_boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """Return the squared distance of the centers over the enclosing box's squared diagonal."""
    left_offset, top_offset, right_offset, bottom_offset = (pred_boxes - gt_boxes).unbind(dim=-1)
    x_offset, y_offset = (left_offset + right_offset) / 2, (top_offset + bottom_offset) / 2
    width, height = _compute_enclosing_sizes(pred_boxes, gt_boxes)
    return (x_offset.square() + y_offset.square()) / (width.square() + height.square() + _EPSILON)


def _compute_aspect_angles(boxes: Tensor) -> Tensor:
    left, top, right, bottom = boxes.unbind(dim=-1)
    return torch.atan((right - left) / (bottom - top))
