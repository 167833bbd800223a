"""Digests of user modules, which are part of a run's identity."""

import ast
import hashlib
import pkgutil
import site
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

# run.json identifies these packages by the code digest and the package versions.
_LIBRARIES = sys.stdlib_module_names | {
    "anyface_pl",
    "hydra",
    "lightning",
    "optuna",
    "timm",
    "torch",
    "torchmetrics",
    "torchvision",
}


def compute_source_digests(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each user module that a `_target_` names.

    A digest covers the module and the user modules that it imports, transitively. Comments and
    formatting do not affect it.

    Args:
        settings: Config values under dotted keys. Their targets are imported.

    Returns:
        Module name to digest.
    """
    for target in _iter_targets(settings):
        pkgutil.resolve_name(target)
    return {name: compute_module_digest(name) for name in find_user_modules(settings)}


def find_user_modules(config: Mapping[str, Any]) -> list[str]:
    """Return the imported user modules that the targets of a nested or flattened config name."""
    return sorted({name for name in map(_find_module_name, _iter_targets(config)) if name})


@cache
def compute_module_digest(module_name: str) -> str:
    """Return the digest of one imported module and the user modules that it imports.

    The result is cached because an edit does not change the code that this process has imported.
    """
    package = module_name.partition(".")[0]
    sources: dict[str, str] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name in sources or (path := _find_user_source(name, package)) is None:
            continue
        syntax_tree = ast.parse(path.read_bytes())
        sources[name] = ast.unparse(syntax_tree)
        parent_package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        pending_names += _iter_imported_names(syntax_tree, parent_package)
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:12]


def _iter_targets(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _iter_targets(item)
    elif isinstance(node, Mapping):
        for key, value in node.items():
            if str(key).rpartition(".")[2] == "_target_":
                yield str(value)
            else:
                yield from _iter_targets(value)


def _find_module_name(target: str) -> str | None:
    """Return the longest prefix of `target` that is an imported user module."""
    if target.partition(".")[0] in _LIBRARIES:
        return None
    while target and target not in sys.modules:
        target = target.rpartition(".")[0]
    return target or None


def _iter_imported_names(syntax_tree: ast.Module, parent_package: str) -> Iterator[str]:
    """Yield every dotted name that an import statement may load, inside functions too."""
    for node in ast.walk(syntax_tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), parent_package)
            except ImportError:
                continue
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _find_user_source(module_name: str, target_package: str) -> Path | None:
    """Return a module's source file, unless it belongs to another installed package.

    The lookup imports nothing, so the result does not depend on which imports have executed.
    """
    package, *submodules = module_name.split(".")
    if package in _LIBRARIES:
        return None
    for location in _list_package_locations(package):
        stem = location.joinpath(*submodules)
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                site_directories = [*site.getsitepackages(), site.getusersitepackages()]
                is_installed = any(map(path.is_relative_to, site_directories))
                return path if package == target_package or not is_installed else None
    return None


def _list_package_locations(package: str) -> list[Path]:
    """Return the directories of a top-level package, or a module's path without its suffix."""
    spec = sys.modules[package].__spec__ if package in sys.modules else find_spec(package)
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(location) for location in spec.submodule_search_locations]
    return [Path(spec.origin).with_suffix("")] if spec.origin else []
