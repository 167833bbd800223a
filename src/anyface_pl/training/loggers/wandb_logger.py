"""One W&B run for the lifetime of a job, across resumes."""

import json
import logging
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, override

import numpy as np
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import DOMAINS
from anyface_pl.core.validation import PositiveFloat
from anyface_pl.runs.job_spec import redact_credentials
from anyface_pl.runs.log_keys import STEP_KEY, format_swept_key
from anyface_pl.training.run_context import RunComponent

logger = logging.getLogger(__name__)

_REPLAY_ROW_COUNT = 100


class ResilientWandbLogger(RunComponent, Logger):
    """Logs a run of `anyface train` to W&B. A W&B failure never stops the training.

    Lightning's `WandbLogger` starts W&B before the first step, which takes over a second, and
    raises if the server is unreachable or if SLURM's SIGTERM has terminated W&B's service process.

    Args:
        mode: "online" uploads the run, and falls back to "offline" if the server is unreachable.
        project, entity, tags: as in `wandb.init`.
        log_images: log dev images with their predicted boxes.
        log_checkpoint: log best.ckpt as an artifact.
        finish_timeout: the timeout for pending uploads at the end, in seconds. A SLURM job is
            requeued only after this timeout. `wandb sync` uploads the remaining data.
    """

    def __init__(
        self,
        *,
        mode: Literal["offline", "online", "disabled"] = "offline",
        project: str = "anyface",
        entity: str | None = None,
        tags: Sequence[str] = (),
        log_images: bool = False,
        log_checkpoint: bool = False,
        finish_timeout: PositiveFloat = 60,
    ) -> None:
        super().__init__()
        self.mode, self.project, self.entity, self.tags = mode, project, entity, list(tags)
        self.log_images, self.log_checkpoint = log_images, log_checkpoint
        self.finish_timeout = finish_timeout
        self._wandb_run: Any = None
        self._recent_rows: deque[dict[str, float]] = deque(maxlen=_REPLAY_ROW_COUNT)

    @property
    @override
    def name(self) -> str:
        return self.project

    @property
    @override
    def version(self) -> str:
        return self.run.state.wandb_id

    def get_wandb_run(self) -> Any:
        """Return the `wandb.Run`, which is started on first use."""
        if self._wandb_run is None:
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            import wandb

            try:
                self._wandb_run = self._init_wandb_run()
            except (wandb.errors.AuthenticationError, wandb.errors.UsageError) as error:
                self.mode = "disabled"
                raise UserError(
                    f"W&B did not start: {error}\nRun `wandb login`, or use logger=offline."
                ) from None
            except wandb.errors.CommError as error:
                logger.warning("W&B is unreachable (%s). Logging offline, for `wandb sync`.", error)
                self.mode = "offline"
                self._wandb_run = self._init_wandb_run()
            self._wandb_run.define_metric("*", step_metric=STEP_KEY)
        return self._wandb_run

    def _init_wandb_run(self) -> Any:
        import wandb

        job, is_online = self.run.job, self.mode == "online"
        config = job.config | {
            "swept": {format_swept_key(key): job.overrides[key] for key in job.swept},
            "arm": ",".join(f"{key}={job.overrides[key]}" for key in job.swept if key != "seed"),
            "shards": self.run.state.checksums,
        }
        return wandb.init(
            id=self.version,
            resume="allow",  # also offline, or `wandb sync` uploads duplicate steps
            # WANDB_MODE can override the mode "online", but never "offline".
            mode=os.environ.get("WANDB_MODE", "online") if is_online else "offline",  # type: ignore[arg-type]
            dir=self.run.directory.path,
            name=self.run.directory.path.name,
            group=job.sweep,
            project=self.project,
            entity=self.entity,
            tags=self.tags,
            config=json.loads(redact_credentials(json.dumps(config))),
            reinit="create_new",
            # W&B's metadata would contain the command line, including credentials in URLs.
            settings=wandb.Settings(
                console="off",
                silent=not is_online,
                disable_git=True,
                x_disable_meta=True,
                finish_timeout=self.finish_timeout,
            ),
        )

    def _call_safely(self, function: Callable[[Any], object]) -> None:
        """Call `function` with the W&B run. After a failure, restart W&B once, then disable it."""
        if self.mode == "disabled":
            return
        try:
            function(self.get_wandb_run())
        except UserError:
            raise
        except Exception:
            try:
                self._restart_wandb()
                function(self.get_wandb_run())
            except Exception as error:
                self.mode = "disabled"
                logger.warning("W&B has stopped (%r). log.csv still has the metrics.", error)

    def _restart_wandb(self) -> None:
        """Start a new W&B process, and replay the rows that the previous one may have lost."""
        import wandb

        with suppress(Exception, SystemExit):
            wandb.teardown()
        self._wandb_run = None
        for row in self._recent_rows:
            self.get_wandb_run().log(dict(row))

    @override
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: the W&B config is the job's whole config."""

    @override
    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {**metrics, STEP_KEY: step or 0}
        self._call_safely(lambda wandb_run: wandb_run.log(dict(row)))
        self._recent_rows.append(row)

    def log_predictions(self, samples: Sequence[tuple[np.ndarray, Faces]], step: int) -> None:
        """Log RGB images with their predicted boxes, if `log_images` is set."""

        def log_images(wandb_run: Any) -> None:
            import wandb

            images = [wandb.Image(image, boxes=make_box_overlay(faces)) for image, faces in samples]
            wandb_run.log({"predictions": images, STEP_KEY: step})

        if self.log_images and samples:
            self._call_safely(log_images)

    @override
    def log_results(self, metrics: Mapping[str, float]) -> None:
        state, best_path = self.run.state, self.run.directory.best_checkpoint_path
        self.log_metrics(metrics, state.step)
        summary = {"best_step": state.best_step, "selection": state.selection}
        self._call_safely(lambda wandb_run: wandb_run.summary.update(summary))
        if self.log_checkpoint:
            name = f"model-{self.version}"
            self._call_safely(lambda wandb_run: wandb_run.log_artifact(best_path, name, "model"))

    @override
    def finish_run(self, exit_status: int) -> None:
        # A failure to start must not hide the error that is ending the run.
        with suppress(UserError):
            if self.run.distributed.is_rank_zero:
                self._call_safely(lambda wandb_run: wandb_run.finish(exit_code=exit_status))


def make_box_overlay(faces: Faces) -> dict[str, Any]:
    """Return the `boxes` argument of `wandb.Image` for `faces`, in pixels."""
    box_data = [
        {
            "position": dict(zip(("minX", "minY", "maxX", "maxY"), box, strict=True)),
            "domain": "pixel",
            "class_id": DOMAINS.index(domain),
            "scores": {"score": score},
        }
        for box, score, domain in zip(
            faces.boxes.tolist(), faces.scores.tolist(), faces.domain, strict=True
        )
    ]
    return {"predictions": {"box_data": box_data, "class_labels": dict(enumerate(DOMAINS))}}
