"""Multithreaded decoding of every image, so that a corrupt file never reaches training."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import (
    decode_image,
    decode_image_with_size,
    read_image_file,
    read_orientation,
)
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.shards.index import hash64
from anyface_pl.shards.perceptual_hash import compute_perceptual_hash, get_thumbnail_scale

_BATCH_SIZE = 32
_COLOR_BIN_WIDTH = 16


class ImageInfo(NamedTuple):
    """The properties of a decoded image.

    Attributes:
        size: Width and height after EXIF orientation.
        orientation: The EXIF orientation, 1 to 8.
        content_hash: A hash of the encoded bytes.
        perceptual_hash: A hash that is nearly equal for resized and re-encoded copies.
        color_hash: The quantized mean color, which most frames of one video shot share.
            It is empty unless `with_color_hash` is set.
    """

    size: tuple[int, int]
    orientation: int
    content_hash: int
    perceptual_hash: bytes
    color_hash: str


type ValidatedItem = tuple[SourceItem, ImageInfo | UserError]


def validate_images(
    items: Iterable[SourceItem], worker_count: int, *, with_color_hash: bool = False
) -> Iterator[ValidatedItem]:
    """Yield each item, in order, with its image's properties or the error from decoding it.

    The threads prefetch a bounded number of items. `with_color_hash` costs a second decoding.
    """
    validate_image = partial(_validate_image, with_color_hash=with_color_hash)
    pending_batches: deque[Future[list[ValidatedItem]]] = deque()
    with ThreadPoolExecutor(worker_count) as pool:
        for batch in batched(items, _BATCH_SIZE, strict=False):
            pending_batches.append(pool.submit(list, map(validate_image, batch)))
            if len(pending_batches) > 2 * worker_count:
                yield from pending_batches.popleft().result()
        for future in pending_batches:
            yield from future.result()


def _validate_image(item: SourceItem, *, with_color_hash: bool) -> ValidatedItem:
    assert item.image is not None
    name = item.image if isinstance(item.image, Path) else item.location
    try:
        image_bytes = read_image_file(item.image) if isinstance(item.image, Path) else item.image
        # A JPEG is parsed to its last byte at any scale.
        thumbnail, width, height = decode_image_with_size(image_bytes, name, get_thumbnail_scale)
    except (UserError, FileNotFoundError, IsADirectoryError) as error:
        return item, UserError(f"{error} Pass --skip-bad to exclude such images.")
    return item, ImageInfo(
        (width, height),
        read_orientation(image_bytes, name),
        hash64(image_bytes),
        compute_perceptual_hash(thumbnail, (width, height)),
        _compute_color_hash(image_bytes) if with_color_hash else "",
    )


def _compute_color_hash(image_bytes: bytes) -> str:
    mean_color = decode_image(image_bytes, "image", 1 / 8)[::2, ::2].reshape(-1, 3).mean(axis=0)
    return str((mean_color // _COLOR_BIN_WIDTH).tolist())
