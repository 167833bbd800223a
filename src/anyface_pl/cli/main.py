"""The entry point of the `anyface` command.

The module `cli/NAME.py` defines the subcommand NAME as `command`, a function or a Typer group. It
imports slow-loading packages inside its functions, so that `--help` is fast.
"""

import sys
from importlib import import_module
from typing import Annotated

import typer

from anyface_pl.core.console_logging import configure_console_logging
from anyface_pl.core.errors import UserError

COMMAND_NAMES = (
    "align",
    "anonymize",
    "calibrate",
    "compare",
    "dashboard",
    "demo",
    "evaluate",
    "export",
    "gallery",
    "identify",
    "inspect",
    "predict",
    "prepare",
    "report",
    "sort",
    "train",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"anyface {version('anyface_pl')}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Train, evaluate and run face detectors."""


def build_app() -> typer.Typer:
    """Return the Typer application with every subcommand."""
    app = typer.Typer(
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMAND_NAMES:
        command = import_module(f"anyface_pl.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # `train` passes the flags that it does not define to Hydra.
            app.command(name, context_settings={"ignore_unknown_options": name == "train"})(command)
    return app


def main() -> None:
    """Run the command in `sys.argv`. A `UserError` exits with a message and no traceback."""
    configure_console_logging()
    try:
        # The completion script that Hydra installs calls the executable without a subcommand.
        if sys.argv[1:2] in (["-sc"], ["--shell-completion"]):
            from anyface_pl.launch.hydra_flags import print_completions, run_hydra_flags

            if sys.argv[-1].startswith("query="):
                print_completions(COMMAND_NAMES)
            else:
                run_hydra_flags(sys.argv[1:])
            sys.exit(0)
        build_app()(prog_name="anyface")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
