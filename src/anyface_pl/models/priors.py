"""Priors: the locations, strides and anchor sizes from which a head predicts."""

from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    """The priors of one pyramid level, ordered by row, column and anchor.

    Attributes:
        stride: The cell size in input pixels.
        row_count: The height in cells.
        column_count: The width in cells.
        anchor_count: The number of priors in each cell.
        start_index: The index of the level's first prior among those of all levels.
    """

    stride: float
    row_count: int
    column_count: int
    anchor_count: int
    start_index: int

    def get_cell_block_indices(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the priors of N blocks of cells.

        Args:
            rows: (N, R) row indices. They are clamped to the grid.
            columns: (N, C) column indices. They are clamped to the grid.

        Returns:
            (N, R, C, anchors) prior indices.
        """
        row_offsets = rows.clamp(0, self.row_count - 1) * self.column_count
        cells = row_offsets[:, :, None] + columns.clamp(0, self.column_count - 1)[:, None]
        anchors = torch.arange(self.anchor_count, device=rows.device)
        return cells[..., None] * self.anchor_count + (self.start_index + anchors)


class Priors(NamedTuple):
    """The geometry of A priors, in input pixels.

    Attributes:
        centres: (A, 2) x and y of the cell centers.
        strides: (A, 1) cell sizes.
        sizes: (A, 2) anchor widths and heights; the cell size for an anchor-free head.
    """

    centres: Tensor
    strides: Tensor
    sizes: Tensor

    def take(self, indices: Tensor) -> Priors:
        """Return the priors at (N,) `indices`."""
        return Priors(*(column.index_select(0, indices) for column in self))


def generate_priors(grids: list[Grid], anchor_sizes: list[Tensor]) -> Priors:
    """Generate the priors of a feature pyramid.

    Args:
        grids: The grid of each level.
        anchor_sizes: The (anchors, 2) widths and heights of each level, on the target device.

    Returns:
        The priors of all levels, in the order of `grids`.
    """
    levels = []
    for grid, sizes in zip(grids, anchor_sizes, strict=True):
        shape = (grid.row_count, grid.column_count, grid.anchor_count, 1)
        center_x, center_y = (
            (torch.arange(cell_count, device=sizes.device, dtype=torch.float32) + 0.5) * grid.stride
            for cell_count in (grid.column_count, grid.row_count)
        )
        centers = [
            center_x.view(1, -1, 1, 1).expand(shape),
            center_y.view(-1, 1, 1, 1).expand(shape),
        ]
        # Separate tensors, so that an exported graph omits those that its head does not use.
        levels.append(
            Priors(
                torch.cat(centers, dim=-1).reshape(-1, 2),
                sizes.new_full(shape, grid.stride).reshape(-1, 1),
                sizes.expand(*shape[:3], 2).reshape(-1, 2),
            )
        )
    return Priors(*map(torch.cat, zip(*levels, strict=True)))
