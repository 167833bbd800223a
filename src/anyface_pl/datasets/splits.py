"""Assignment of images to splits: by the user's lists, the source's splits or a stable hash."""

from array import array
from collections.abc import Iterator

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.image_validation import ImageInfo
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import SPLITS, parse_split_name
from anyface_pl.datasets.recipe import SplitRule
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.split_lists import UserSplitLists
from anyface_pl.datasets.text_parsing import normalize_text
from anyface_pl.shards.duplicates import group_near_duplicates
from anyface_pl.shards.index import hash64
from anyface_pl.shards.perceptual_hash import NO_HASH

TRAIN, DEV, VAL, TEST, EXCLUDED = range(5)
"""Indices into `SPLITS`, and the value for an image that is in no split."""

_EVALUATION_SPLITS = (TEST, VAL, DEV)
_BITS_PER_SPLIT = 21


class Splitter:
    """Collects the images of a dataset with `add_image`, and then assigns their splits.

    Attributes:
        content_hashes: The hash of each added image's bytes.
        perceptual_hashes: The perceptual hash of each added image.
    """

    def __init__(self, rule: SplitRule, source: SourceDirectory) -> None:
        self._rule, self._source, self._log = rule, source, source.log
        self._split_by_code = {code.lower(): split for code, split in rule.codes.items()}
        self._user_lists = UserSplitLists(rule.lists, source) if rule.lists else None
        self._stated_splits, self._group_keys = array("B"), array("Q")
        self.content_hashes = array("Q")
        self.perceptual_hashes: list[bytes] = []
        self._names: list[str] = []
        self._first_name_by_has_split: dict[bool, str] = {}

    def get_stated_split(self, item: SourceItem) -> str | None:
        """Return the split that the user's lists or the source assign to an image, if any."""
        if self._user_lists:
            return self._user_lists.match_image(item.name)
        if not self._rule.official:
            return None
        if (text := item.fields.get("split")) is None:
            person = item.fields.get("person")
            return self._source.find_split(item.name, item.label_file, person=person)
        if split := self._split_by_code.get(text.lower()) or parse_split_name(text):
            return split
        raise UserError(
            f"{item.location}: the split {text!r} is not train, dev, val or test. Correct it, "
            "map it under split.codes in a recipe, or pass --resplit."
        )

    def iter_unmatched_entries(self) -> Iterator[tuple[str, str]]:
        """Yield the split and location of each line of the user's lists that matched no image."""
        return self._user_lists.iter_unmatched_entries() if self._user_lists else iter(())

    def add_image(self, item: SourceItem, image_info: ImageInfo) -> None:
        """Register an image whose `split` has been set from `get_stated_split`."""
        first_names = self._first_name_by_has_split
        first_names.setdefault(item.split is not None, item.name)
        if len(first_names) == 2:
            raise UserError(
                f"{first_names[True]} has a split, but {first_names[False]} has none. Give every "
                "image a split, or pass --resplit to ignore the source's splits."
            )
        self._stated_splits.append(SPLITS.index(item.split or "train"))
        self._group_keys.append(self._compute_group_key(item, image_info))
        self.content_hashes.append(image_info.content_hash)
        self.perceptual_hashes.append(image_info.perceptual_hash)
        self._names.append(item.name)

    def assign_splits(self) -> np.ndarray:
        """Return the (N,) index into `SPLITS`, or `EXCLUDED`, of each image in the order added.

        Stated splits are preserved. Among the splits that are created from train, images with the
        same group key share a split, and copies of a held-out image in a split with a lower index
        are excluded.
        """
        stated_splits = np.array(self._stated_splits, np.uint8)
        copy_groups = self._group_copies(self.perceptual_hashes)
        is_train = stated_splits == TRAIN
        has_reported_copy = np.isin(copy_groups, copy_groups[stated_splits > DEV])
        if is_train.any() and has_reported_copy[is_train].all():
            # Every train image has a near-duplicate in val or test, so dev would be empty.
            self._log.record_remark(Note.DEV_HAS_NEAR_DUPLICATES)
            copy_groups = self._group_copies([NO_HASH] * len(self._names))
        keys = self._merge_content_keys(copy_groups)
        splits = stated_splits.copy()
        for split in _EVALUATION_SPLITS:
            self._assign_listed_values(splits, split, keys, is_train)
        for split in _EVALUATION_SPLITS:
            self._assign_fraction(splits, split, keys, copy_groups, stated_splits)
        for split in _EVALUATION_SPLITS:  # Two groups, such as two people, may share an image.
            evaluation_groups = copy_groups[is_train & (splits == split)]
            is_copy = is_train & (splits < split) & np.isin(copy_groups, evaluation_groups)
            splits[is_copy] = EXCLUDED
            self._log.record_issue(Note.EXCLUDED_DUPLICATE, count=int(is_copy.sum()))
        for name, official_count in self._rule.sizes.items():
            if (image_count := int((splits == SPLITS.index(name)).sum())) < official_count:
                self._log.missing_counts[name] = official_count - image_count
                self._log.record_remark(Note.SPLIT_INCOMPLETE.with_detail(name))
        return splits

    def _compute_group_key(self, item: SourceItem, image_info: ImageInfo) -> int:
        """Return the hash of the value that an image shares with the others of its group."""
        face_fields = item.face_rows[0][1] | item.fields if item.face_rows else item.fields
        default_field = next(
            (name for name in ("person", "photo") if face_fields.get(name)), "content"
        )
        field = (self._rule.by or default_field).lower()
        if field == "content":
            return image_info.content_hash
        builtin_values = {
            "scene": image_info.color_hash,
            "folder": f"{item.name.rpartition('/')[0]}/",
        }
        if not (value := item.fields.get(field, builtin_values.get(field))):
            cause = (
                "its faces have different values" if face_fields.get(field) else "it has no value"
            )
            raise UserError(
                f"{item.location}: {item.name} cannot be split by {field}, because {cause}. "
                f"Choose --split-by from: {', '.join(['content', *builtin_values, *item.fields])}."
            )
        return _hash_field_value(value)

    def _group_copies(self, perceptual_hashes: list[bytes]) -> np.ndarray:
        """Return (N,) group ids that join near-duplicates, copies by name, and identical files."""
        groups = group_near_duplicates(perceptual_hashes, self._names)
        content_hashes = np.array(self.content_hashes)
        # A uniform image has no perceptual hash, so the content hashes are merged too.
        while True:
            merged_groups = _compute_group_minima(
                _compute_group_minima(groups, content_hashes), groups
            )
            if np.array_equal(merged_groups, groups):
                return groups
            groups = merged_groups

    def _merge_content_keys(self, copy_groups: np.ndarray) -> np.ndarray:
        """Return (N,) group keys. Copies that are split by content share their minimum hash."""
        keys, content_hashes = np.array(self._group_keys), np.array(self.content_hashes)
        lowest_hashes = _compute_group_minima(content_hashes, copy_groups)
        return np.where(keys == content_hashes, lowest_hashes, keys)

    def _assign_listed_values(
        self, splits: np.ndarray, split: int, keys: np.ndarray, is_train: np.ndarray
    ) -> None:
        values = getattr(self._rule, SPLITS[split])
        for value in values if isinstance(values, list) else ():
            has_value = is_train & (keys == np.uint64(_hash_field_value(value)))
            if not has_value.any():
                raise UserError(
                    f"No image has the {self._rule.by} {value!r}. Correct split.{SPLITS[split]}."
                )
            splits[has_value] = split

    def _assign_fraction(
        self,
        splits: np.ndarray,
        split: int,
        keys: np.ndarray,
        copy_groups: np.ndarray,
        stated_splits: np.ndarray,
    ) -> None:
        name = SPLITS[split]
        fraction = getattr(self._rule, name)
        if isinstance(fraction, list) or not fraction:
            return
        if (stated_splits == DEV if split == DEV else stated_splits > DEV).any():
            if name in self._rule.model_fields_set:
                self._log.record_remark(Note.SPLIT_NOT_CREATED.with_detail(name))
            return
        is_candidate = splits == TRAIN
        if split == DEV:  # dev selects checkpoints, so it excludes copies of val and test images.
            has_reported_copy = np.isin(copy_groups, copy_groups[splits > DEV])
            is_candidate &= ~np.isin(keys, keys[has_reported_copy])
        # Each split uses separate bits of the key, so its fraction does not affect the others.
        shift = np.uint64(_EVALUATION_SPLITS.index(split) * _BITS_PER_SPLIT)
        quantiles = (keys >> shift) % 2**_BITS_PER_SPLIT / 2**_BITS_PER_SPLIT
        splits[self._select_by_quantile(split, fraction, quantiles, is_candidate)] = split

    def _select_by_quantile(
        self, split: int, fraction: float, quantiles: np.ndarray, is_candidate: np.ndarray
    ) -> np.ndarray:
        """Return the (N,) mask of candidates below `fraction`: at least one group, and not all."""
        sorted_quantiles = np.sort(quantiles[is_candidate])
        if fraction == 1 or not len(sorted_quantiles):
            return is_candidate
        if split == DEV and len(sorted_quantiles) > self._rule.dev_limit:
            fraction = min(fraction, sorted_quantiles[self._rule.dev_limit])
        min_quantile, max_quantile = sorted_quantiles[0], sorted_quantiles[-1]
        if min_quantile == max_quantile:
            self._log.record_remark(Note.SPLIT_TOO_FEW_GROUPS.with_detail(SPLITS[split]))
            return np.zeros_like(is_candidate)
        # One long video can be a single group. A group with most images remains in train.
        median = sorted_quantiles[len(sorted_quantiles) // 2]
        if fraction < 0.5 and (sorted_quantiles == median).mean() > 0.5:
            is_candidate = is_candidate & (quantiles != median)
            min_quantile, max_quantile = quantiles[is_candidate].min(), 1
        if not min_quantile < fraction <= max_quantile:
            self._log.record_remark(Note.SPLIT_SINGLE_GROUP.with_detail(SPLITS[split]))
            return is_candidate & (quantiles == min_quantile)
        return is_candidate & (quantiles < fraction)


def _compute_group_minima(values: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return, for each of N elements, the minimum of `values` over the elements of its group."""
    group_indices = np.unique(group_ids, return_inverse=True)[1]
    minima = np.full_like(values, values.max())
    np.minimum.at(minima, group_indices, values)
    return minima[group_indices]


def _hash_field_value(value: str) -> int:
    return hash64(normalize_text(value).rstrip("/").lower())
