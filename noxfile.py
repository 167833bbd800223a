"""`nox -s test`, `lint`, `slow`, `cluster` and `bench`. They share one environment, .venv."""

import os
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "test"]

# PyTorch takes gigabytes, so all sessions share one environment.
VENV_DIRECTORY = Path(".venv").resolve()
PYTHON = str(VENV_DIRECTORY / "bin" / "python")


def _run_python(session: nox.Session, *arguments: str) -> None:
    search_path = f"{VENV_DIRECTORY / 'bin'}{os.pathsep}{os.environ['PATH']}"
    session.run(PYTHON, *arguments, env={"PATH": search_path})


def _install_project(session: nox.Session) -> None:
    if not Path(PYTHON).exists():
        session.run(sys.executable, "-m", "venv", str(VENV_DIRECTORY))
    _run_python(session, "-m", "pip", "install", "--quiet", "--editable", ".[dev]")
    # For parity checks only. Its own pins would replace torch.
    _run_python(session, "-m", "pip", "install", "--quiet", "--no-deps", "facenet-pytorch==2.6.0")


@nox.session
def test(session: nox.Session) -> None:
    """Run the tests that are fast and do not need root."""
    _install_project(session)
    _run_python(session, "-m", "pytest", "-n", "2", "--dist", "loadfile", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """Run the slow tests: all architectures, fault injection, packaging, the demo, the browser."""
    _install_project(session)
    _run_python(session, "-m", "pytest", "-n", "2", "-m", "slow", *session.posargs)


@nox.session
def cluster(session: nox.Session) -> None:
    """Run the tests that start a one-node SLURM cluster, which needs root."""
    _install_project(session)
    _run_python(session, "-m", "pytest", "-m", "cluster", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Run the benchmarks against the peers: nox -s bench -- WIDER [--scrfd FILE]."""
    _install_project(session)
    # Their own requirements would install a second OpenCV.
    peers = ("ultralytics", "ultralytics-thop", "polars")
    _run_python(session, "-m", "pip", "install", "--quiet", "--no-deps", *peers)
    _run_python(session, "benchmarks/run_all.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy and import-linter on the source."""
    _install_project(session)
    _run_python(session, "-m", "ruff", "check", ".")
    _run_python(session, "-m", "ruff", "format", "--check", ".")
    _run_python(session, "-m", "mypy")
    session.run(str(VENV_DIRECTORY / "bin" / "lint-imports"))
