"""Provides `experiment=NAME` and `data=NAME` wherever anyface_pl's conf/ is composed."""

import builtins
from pathlib import Path
from typing import override

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

_EXPERIMENT_GROUP = "experiment"
_DATASET_NAME_GROUP = "dataset_name"


def _get_resource_directory(name: str) -> Path:
    """Locate conf/ or experiments/: in the installed package, or at the root of a checkout."""
    import_root = Path(__file__).resolve().parents[2]
    installed_directory = import_root / "anyface_pl" / name
    return installed_directory if installed_directory.is_dir() else import_root.parent / name


class AnyFaceSearchPathPlugin(SearchPathPlugin):
    """Adds `AnyFaceConfigSource` to a search path that contains anyface_pl's conf/."""

    @override
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        conf_directory = _get_resource_directory("conf")
        for element in search_path.get_path():
            location = element.path.removeprefix("file://")
            # conf/ is not an importable package, and in a checkout it is outside src/.
            if location == "pkg://anyface_pl.conf" or Path(location).resolve() == conf_directory:
                element.path = f"file://{conf_directory}"
                search_path.append("anyface_pl", f"{AnyFaceConfigSource.scheme()}://")
                return


class AnyFaceConfigSource(ConfigSource):
    """Serves two config groups in the global package.

    `experiment` is the experiments/ directory. `dataset_name` has the option `_NAME` for every
    NAME, which sets `data.mix` to it, so that a prepared dataset needs no YAML file.
    """

    @staticmethod
    @override
    def scheme() -> str:
        return "anyface"

    @override
    def available(self) -> bool:
        return True

    @override
    def is_group(self, config_path: str) -> bool:
        path = _resolve_experiment_path(config_path)
        return config_path in ("", _DATASET_NAME_GROUP) or (path is not None and path.is_dir())

    @override
    def is_config(self, config_path: str) -> bool:
        path = _resolve_experiment_path(f"{config_path.removesuffix('.yaml')}.yaml")
        return config_path.startswith(f"{_DATASET_NAME_GROUP}/") or bool(path and path.is_file())

    @override
    def load_config(self, config_path: str) -> ConfigResult:
        config_path = config_path.removesuffix(".yaml")
        if path := _resolve_experiment_path(f"{config_path}.yaml"):
            config = OmegaConf.load(path)
        else:
            # Hydra can interpolate `data: null` only into a longer string, which yields "_None".
            name = config_path.removeprefix(f"{_DATASET_NAME_GROUP}/_")
            config = OmegaConf.create({} if name == "None" else {"data": {"mix": name}})
        return ConfigResult(self.provider, self.full_path(), config, {"package": "_global_"})

    @override
    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        if config_path == "":
            return [] if results_filter == ObjectType.CONFIG else [_EXPERIMENT_GROUP]
        directory = _resolve_experiment_path(config_path)
        return sorted(
            path.stem
            for path in (directory.iterdir() if directory else ())
            if results_filter in (None, ObjectType.GROUP if path.is_dir() else ObjectType.CONFIG)
        )


def _resolve_experiment_path(config_path: str) -> Path | None:
    """Return the path under experiments/, or None if `config_path` is in another group."""
    group, _, relative_path = config_path.partition("/")
    if group != _EXPERIMENT_GROUP:
        return None
    return _get_resource_directory("experiments") / relative_path
