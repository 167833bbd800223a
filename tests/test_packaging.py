"""An installed package contains its YAML files and Hydra plugin, and trains from any directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_factories import TINY_OVERRIDES

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_installed_package_trains_demo_from_another_directory(source_type, tmp_path):
    def run_python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    source = f"git+{REPOSITORY_ROOT.as_uri()}"
    if source_type == "wheel":
        run_python("-m", "build", "--outdir", "dist", REPOSITORY_ROOT)  # It builds from the sdist.
        (source,) = tmp_path.glob("dist/*.whl")
    run_python("-m", "pip", "install", "--no-deps", "--target", "site", source)
    assert (tmp_path / "site/hydra_plugins/anyface_pl_plugin/config_source.py").is_file()

    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(tmp_path)}
    script = (
        "from anyface_pl.core import file_io; print(file_io.get_resource_directory('data_prep'))"
    )
    recipe_path = Path(run_python("-c", script, env=env).strip(), "wider.yaml")
    assert recipe_path.is_file() and recipe_path.is_relative_to(tmp_path / "site")
    command = ["site/bin/anyface", "train"]
    overrides = [*TINY_OVERRIDES, "trainer.max_steps=2", "data.demo_images=24", "run_dir=run"]
    assert "synthetic" in run_python(*command, *overrides, env=env)
    assert (tmp_path / "run/best.ckpt").is_file()
    assert "van_realloc" in run_python(*command, "experiment=van_fcos_paper", "--show", env=env)
