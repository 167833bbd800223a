"""The maximum over intervals of a 2D grid, with shapes that do not depend on interval lengths."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def scatter_interval_max(
    rows: Tensor,
    starts: Tensor,
    ends: Tensor,
    values: Tensor,
    *,
    shape: tuple[int, int],
    max_length: int,
) -> Tensor:
    """For each cell of a grid, compute the maximum value over the intervals that contain it.

    This is a sparse table in reverse. Two overlapping blocks, whose length is a power of two, cover
    an interval. Each block is written to the table of its length, and each table is then merged
    into that of half its length. Time and memory are O(intervals + cells * log(max_length)).

    Args:
        rows: (F, N) the grid row of each interval.
        starts: (F, N) first columns.
        ends: (F, N) exclusive last columns. An interval with `end <= start` is empty, and may lie
            outside the grid's columns.
        values: (F, V) the values that the N intervals of each of F groups share.
        shape: The grid's row count and column count.
        max_length: An upper bound of `ends - starts`.

    Returns:
        (rows, columns, V) maxima, which are -inf in a cell that no interval contains.
    """
    row_count, column_count = shape
    value_count, lengths = values.shape[1], ends - starts
    table_count = max((max_length - 1).bit_length(), 1)
    table_indices, block_lengths = torch.zeros_like(lengths), torch.ones_like(lengths)
    for table_index in range(1, table_count):
        needs_table = lengths > 2**table_index
        table_indices = table_indices.masked_fill(needs_table, table_index)
        block_lengths = block_lengths.masked_fill(needs_table, 2**table_index)

    tables = values.new_full((table_count * row_count * column_count, value_count), -math.inf)
    block_values = values[:, None].where(lengths[..., None] > 0, -math.inf).flatten(0, 1)
    row_offsets = (table_indices * row_count + rows) * column_count
    for block_starts in (starts, ends - block_lengths):
        cell_indices = (row_offsets + block_starts.clamp(0, column_count - 1)).reshape(-1, 1)
        tables.scatter_reduce_(0, cell_indices.expand(-1, value_count), block_values, "amax")

    tables = tables.view(table_count, row_count, column_count, value_count)
    maxima = tables[-1]
    for table_index in reversed(range(table_count - 1)):
        second_halves = F.pad(maxima, (0, 0, 2**table_index, 0), value=-math.inf)[:, :column_count]
        maxima = tables[table_index].maximum(maxima).maximum(second_halves)
    return maxima
