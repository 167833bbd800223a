"""The config of a YOLO dataset: Ultralytics' data.yaml or Darknet's obj.data."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.image_index import ImageIndex
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import has_image_suffix, parse_split_name
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.split_lists import DeclaredSplits, read_image_list
from anyface_pl.datasets.structured_files import read_yaml, report_malformed_structure
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, read_head

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
_CONFIG_KEY = re.compile(
    r"""(?:^|[{,])\s?["']?(?:names|train|kpt_shape)["']?\s*[:=]""", re.M | re.I
)
_PREFERRED_CONFIG_STEMS = ("data", "dataset")
_CLASS_FILE_PATTERN = r"{:classes\.txt|[^/]*\.names|_darknet\.labels}"


@dataclass(frozen=True)
class YoloConfig:
    """The parsed config of a YOLO dataset.

    Attributes:
        path: The config file, or None if the dataset has none.
        dataset_root: The value of `path` in the config.
        split_entries: For each split, the directories and list files that contain its images.
        class_names: Class names by class id.
        keypoint_shape: The number of keypoints and of values for each (2 or 3), if declared.
        keypoint_names: Keypoint names by class id or class name.
        flip_order: For each keypoint, the index of its mirror image.
    """

    path: Path | None = None
    dataset_root: str = ""
    split_entries: dict[str, list[str]] = field(default_factory=dict)
    class_names: dict[str, str] = field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None
    keypoint_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    flip_order: tuple[int, ...] = ()


def find_configs(source: SourceDirectory) -> list[YoloConfig]:
    """Return the config in the source's root, or else one for each subdirectory that has one."""
    root_files = [source.root / name for name in source.list_names(source.root)]
    paths = [path for path in root_files if _is_config(path)]
    if not paths and not source.label_file:
        candidates = source.find_files("*.{:yaml|yml|data}")
        paths = [path for path, _ in candidates if _is_config(path)]
    directories = dict.fromkeys(path.parent for path in paths)
    return [
        _select_config([path for path in paths if path.parent == directory])
        for directory in directories
    ]


def read_config(path: Path) -> YoloConfig:
    """Parse a data.yaml or obj.data file."""
    if path.suffix.lower() == ".data":
        pairs = (line.partition("=") for _, line in iter_nonblank_lines(path))
        document: dict[str, Any] = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        document = read_yaml(path)
    document = {key.lower(): value for key, value in document.items() if key and value}
    with report_malformed_structure(path, "YOLO"):
        split_entries: dict[str, list[str]] = {}
        for key, value in document.items():
            if split := parse_split_name(key):
                entries = [value] if isinstance(value, str) else value
                split_entries.setdefault(split, []).extend(
                    entry.replace("\\", "/") for entry in entries
                )
        keypoint_shape = None
        if "kpt_shape" in document:
            keypoint_count, value_count = map(int, document["kpt_shape"])
            if keypoint_count < 1 or value_count not in (2, 3):
                raise ValueError("kpt_shape must be [count, 2] or [count, 3]")
            keypoint_shape = keypoint_count, value_count
        keypoint_names = document.get("kpt_names", {})
        if isinstance(keypoint_names, list):
            keypoint_names = {"": keypoint_names}
        return YoloConfig(
            path,
            document.get("path", "").replace("\\", "/"),
            split_entries,
            _index_class_names(document.get("names")),
            keypoint_shape,
            {key: tuple(map(str, names)) for key, names in keypoint_names.items()},
            tuple(map(int, document.get("flip_idx", ()))),
        )


def read_class_file(source: SourceDirectory) -> dict[str, str]:
    """Return the class names, by id, of the source's first classes.txt or *.names file."""
    for path, _ in source.find_files(_CLASS_FILE_PATTERN):
        if names := [line for _, line in iter_nonblank_lines(path)]:
            return _index_class_names(names)
    return {}


def resolve_splits(configs: list[YoloConfig], source: SourceDirectory) -> DeclaredSplits | None:
    """Return the images that the configs assign to each split, or None if they assign none."""
    images_by_split: dict[str, list[Path]] = {}
    unresolved_entries = []
    for config in configs:
        for split, entries in config.split_entries.items():
            for entry in entries:
                if (path := _resolve_entry(entry, config, source)) is None:
                    source.log.record_remark(Note.SPLIT_PATH_MISSING.with_detail(split))
                    unresolved_entries.append(f"{config.path}: the {split} path {entry!r}")
                elif path.is_dir():
                    images = map(Path, filter(has_image_suffix, source.iter_files(path)))
                    images_by_split.setdefault(split, []).extend(images)
                elif has_image_suffix(path):
                    images_by_split.setdefault(split, []).append(path)
                else:
                    directory = path.parent if not path.is_relative_to(source.root) else None
                    listed_images = read_image_list(path, source, ImageIndex(source, directory))
                    images_by_split.setdefault(split, []).extend(listed_images)
    declares_holdout = any(
        len({*map(tuple, config.split_entries.values())}) > 1 for config in configs
    )
    if not any(images_by_split.values()) and not (unresolved_entries and declares_holdout):
        return None
    return DeclaredSplits(images_by_split, source, unresolved_entries)


def _is_config(path: Path) -> bool:
    if path.suffix.lower() not in CONFIG_SUFFIXES or not path.is_file():
        return False
    if path.name.lower() == "data.yaml":
        return True
    return _CONFIG_KEY.search(read_head(path).replace("\0", "")) is not None


def _select_config(paths: list[Path]) -> YoloConfig:
    """Return the one config of a directory, preferring data.yaml to any other."""
    preferred_paths = [path for path in paths if path.stem.lower() in _PREFERRED_CONFIG_STEMS]
    configs = [read_config(path) for path in preferred_paths or paths]
    configs = [config for config in configs if config.split_entries] or configs
    if any(config.split_entries != configs[0].split_entries for config in configs):
        raise UserError(
            f"{' and '.join(str(config.path) for config in configs)} declare different splits. "
            "Pass one of these files as SOURCE."
        )
    return configs[0]


def _index_class_names(names: object) -> dict[str, str]:
    """Convert a list or a mapping of names. Return {} for a string (Darknet's file name)."""
    if isinstance(names, list):
        names = dict(enumerate(names))
    return {str(key): str(name) for key, name in names.items()} if isinstance(names, dict) else {}


def _resolve_entry(entry: str, config: YoloConfig, source: SourceDirectory) -> Path | None:
    """Return the directory or file that `entry` refers to, or None if it does not exist."""
    assert config.path is not None
    for directory, reference in _iter_entry_candidates(entry, config, source):
        base_directory = Path("/") if reference.startswith("/") else directory
        if path := source.resolve_directory(base_directory, reference):
            return path
    return None


def _iter_entry_candidates(
    entry: str, config: YoloConfig, source: SourceDirectory
) -> Iterator[tuple[Path, str]]:
    """Yield the (directory, relative path) pairs to try, with copies inside the source first.

    Exports contain paths of other machines, Roboflow's `../train/images` and CVAT's `data/`
    prefix, so leading components are removed until the path exists. The last component that
    names a split is never removed.
    """
    assert config.path is not None
    config_directory = config.path.parent
    is_rooted = config.dataset_root and not entry.startswith("/")
    full_path = f"{config.dataset_root}/{entry}" if is_rooted else entry
    if is_rooted and not full_path.startswith("/") and not entry.startswith(".."):
        yield config_directory, full_path
    components = [name for name in full_path.split("/") if name not in ("", ".", "..")]
    split_indices = [index for index, name in enumerate(components) if parse_split_name(name)]
    last_start = split_indices[-1] if split_indices else len(components) - 1
    for start in range(last_start + 1):
        for directory in dict.fromkeys((config_directory, source.root)):
            yield directory, "/".join(components[start:])
    yield config_directory, full_path
    if is_rooted:  # Ultralytics resolves a relative `path` against its `datasets` directory.
        for directory in (config_directory, config_directory.parent):
            yield directory, f"datasets/{full_path}"
