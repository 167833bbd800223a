"""`anyface evaluate`: evaluates a model or prediction files, and writes metrics.json and plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.core.progress import track_progress
from anyface_pl.evaluation.outputs import PLOT_DIRECTORY_NAME, write_evaluation_outputs
from anyface_pl.evaluation.prediction_files.coco import is_coco_results, read_coco_results
from anyface_pl.evaluation.prediction_files.wider import is_wider_directory, read_wider_directory
from anyface_pl.evaluation.protocol import get_overrides, resolve_config
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.inference.model_paths import resolve_model_path_for_device
from anyface_pl.metrics.results import METRICS_FILENAME, Results
from anyface_pl.shards.shard_set import ShardSet

PREDICTION_FILE_THRESHOLD = 0.5
"""The display threshold for prediction files, which do not record a threshold."""


@dataclass(frozen=True)
class EvaluationRunner:
    """One invocation of `anyface evaluate`. The fields correspond to its options.

    Attributes:
        model: Anything that `load` accepts, a gate, an embedder, a WIDER-format directory or a
            file of COCO results.
        split: The split to evaluate. The default is val, or else test.
    """

    model: str
    dataset: ShardSet
    split: str | None = None
    config: InferenceConfig = field(default_factory=InferenceConfig)
    normalizer: str | None = None
    display_threshold: float | None = None
    coco_annotation_path: Path | None = None
    trust: Sequence[str] = ()
    device: str = "auto"

    def run(self, output_directory: Path) -> Results:
        """Evaluate, and write metrics.json, per_image.npz and plots/ into `output_directory`."""
        path = Path(self.model)
        if self.coco_annotation_path and not is_coco_results(path):
            raise UserError(
                f"--coco-images is for COCO results, and {self.model} is not a .json file."
            )
        is_prediction_file = is_coco_results(path) or is_wider_directory(path)
        if not is_prediction_file:
            path = resolve_model_path_for_device(self.model, self.device)
        with write_evaluation_outputs(output_directory, path) as staging_directory:
            scorer = None
            if is_prediction_file:
                scorer, results = self.evaluate_prediction_files()
            elif _is_crop_model(path):
                results = self._evaluate_crop_model(path, staging_directory)
            else:
                scorer, results = self.evaluate_detector(path)
            results.write(staging_directory / METRICS_FILENAME, model=self.model)
            if scorer:
                scorer.plot(staging_directory / PLOT_DIRECTORY_NAME)
        return results

    def evaluate_detector(self, path: Path) -> tuple[SetScorer, Results]:
        """Run the detector at `path` on the split, and measure its cost."""
        from anyface_pl.evaluation.cost import measure_cost
        from anyface_pl.inference.model_loader import load

        predictor = load(path, trust=self.trust, device=self.device)
        scorer = self._build_scorer(predictor.description)
        image_count = self.dataset.get_split(scorer.split).image_count
        samples = track_progress(self.dataset.read(scorer.split), "Evaluating", image_count)
        scorer.run(predictor, samples)
        results = scorer.compute()
        default_config = resolve_config(self.dataset.info, predictor.description, {})
        cost_results = measure_cost(
            path, scorer.configure_predictor(predictor), default_config, self.trust
        )
        return scorer, Results.merge([results, cost_results])

    def evaluate_prediction_files(self) -> tuple[SetScorer, Results]:
        """Evaluate the WIDER-format directory or the COCO results that `model` names."""
        self._reject_options(
            replace(self.config, threshold=None), "contains precomputed predictions"
        )
        path, threshold = Path(self.model), self.config.threshold
        metadata = ModelMetadata(path.name, {}, threshold=PREDICTION_FILE_THRESHOLD)
        scorer = self._build_scorer(metadata)
        records = list(self.dataset.iter_records(scorer.split))
        if path.is_dir():
            predictions = read_wider_directory(path, records)
        else:
            predictions = read_coco_results(path, records, self.coco_annotation_path)
        for record in records:
            faces = predictions.read_faces(record.name)
            scorer.update(record, faces if threshold is None else faces[faces.scores >= threshold])
        results = scorer.compute()
        protocol = results.protocol[self.dataset.info.name]
        protocol["threshold"] = threshold
        protocol["notes"] += predictions.notes
        return scorer, results

    def _evaluate_crop_model(self, path: Path, output_directory: Path) -> Results:
        from anyface_pl.identity.scoring import evaluate

        self._reject_options(
            self.config,
            "is not a detector",
            normaliser=self.normalizer,
            display_threshold=self.display_threshold,
        )
        split = self._resolve_split()
        return evaluate(
            path, self.dataset, split, output_directory, trust=self.trust, device=self.device
        )

    def _resolve_split(self) -> str:
        if split := self.split or self.dataset.reported_split:
            return split
        raise UserError(
            f"{self.dataset.storage.location} has no val or test split. Pass one of its splits "
            f"as --split: {', '.join(self.dataset.manifest.splits)}."
        )

    def _build_scorer(self, metadata: ModelMetadata) -> SetScorer:
        if self.display_threshold is not None:
            metadata = replace(metadata, threshold=self.display_threshold)
        split = self._resolve_split()
        scorer = SetScorer(self.dataset, split, metadata, self.config, normaliser=self.normalizer)
        if not scorer.metrics:
            raise UserError(
                f"The {split} split of {self.dataset.storage.location} has no labels to evaluate "
                "against. Choose another dataset or --split."
            )
        scorer.check_unseen_images_remain()
        return scorer

    def _reject_options(self, config: InferenceConfig, reason: str, **options: object) -> None:
        option_names = [
            *get_overrides(config),
            *(name for name in options if options[name] is not None),
        ]
        if option_names:
            flag = f"--{option_names[0].replace('_', '-')}"
            raise UserError(f"{self.model} {reason}, so {flag} does not apply. Remove {flag}.")


def _is_crop_model(path: Path) -> bool:
    """Return whether `path` is a gate or an embedder, which take face crops."""
    if path.is_dir() or path.suffix.lower() == ".py":
        return False
    if path.suffix.lower() != ".onnx":
        from anyface_pl.models.checkpoint import read_checkpoint

        return read_checkpoint(path)[1].model_type in ("gate", "embedder")

    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        return False  # `load` reports the corrupt file.
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            return ModelMetadata.from_json(entry.value, path).model_type == "embedder"
    # A third-party embedder has one (batch, dimensions) output.
    return [len(output.type.tensor_type.shape.dim) for output in model.graph.output] == [2]
