"""`anyface train`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    multirun: Annotated[
        bool, typer.Option("--multirun", "-m", help="Run one job for each combination of values.")
    ] = False,
    config_directory: Annotated[
        Path | None,
        typer.Option(
            "--config-dir",
            "-cd",
            exists=True,
            file_okay=False,
            help="A directory with your own configs, such as DIR/experiment/mine.yaml.",
        ),
    ] = None,
    config_name: Annotated[
        str,
        typer.Option(
            "--config-name", "-cn", help="The primary config, such as DIR/NAME.yaml's NAME."
        ),
    ] = "config",
    show_config: Annotated[
        bool, typer.Option("--show", help="Print the config and each group's options, and exit.")
    ] = False,
) -> None:
    """Train a model, a sweep or a search. With no arguments, train the synthetic demo.

    Repeating a command resumes an unfinished run and skips a finished one.

    \b
    Examples:
      anyface train model=anyface_s data=wider data.root=shards run_dir=runs/a
      anyface train data.mix=wider:2+mine:1 trainer.max_epochs=50 trainer.devices=4
      anyface train -m data=wider model=anyface_n,van_fcos seed=0,1,2 launcher=slurm
      anyface train -m data=wider search=optuna 'optim.lr=tag(log,interval(1e-4,1e-2))'

    \b
    Config groups (--show lists their options):
      experiment model backbone neck head analyser loss augment optim
      callbacks logger debug launcher search
      data=NAME              any prepared dataset in the directory data.root

    \b
    Common keys:
      data.root data.mix data.image_size data.batch_size data.workers
      run_dir seed init teacher ema patience compile
      trainer.max_steps trainer.max_epochs trainer.max_time trainer.devices

    \b
    Hydra's flags:
      --cfg job|hydra|all [--resolve] [--package KEY]    print the config
      --info [defaults|defaults-tree|searchpath|...]     print how it is composed
      eval "$(anyface train -sc install=bash)"           enable tab completion
    """  # noqa: D301 (Click needs the backspace characters)
    from anyface_pl.launch.hydra_flags import has_hydra_flags, print_config, run_hydra_flags
    from anyface_pl.launch.train import run_training

    arguments = arguments or []
    if has_hydra_flags(arguments):
        run_hydra_flags(arguments, config_directory, config_name)
    elif show_config:
        print_config(arguments, config_directory, config_name, multirun=multirun)
    else:
        run_training(
            arguments, multirun=multirun, config_directory=config_directory, config_name=config_name
        )
