"""Selection of the metrics for the tasks that a dataset labels and a model was trained on."""

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import Attribute
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.metrics import wider
from anyface_pl.metrics.attributes import ClassAccuracy, DomainAccuracy, NumericError
from anyface_pl.metrics.average_precision import AveragePrecision
from anyface_pl.metrics.base import FaceMetric
from anyface_pl.metrics.error_analysis import ErrorAnalysis
from anyface_pl.metrics.landmarks import LandmarkError, find_common_scheme
from anyface_pl.metrics.operating_point import FalsePositives, Recall
from anyface_pl.shards.manifest import DatasetInfo, LabelCoverage

# Task names are keys of `protocol.methods` in metrics.json. An attribute's name is an identifier,
# so it cannot collide with a name that has a space.
WIDER_TASK = "WIDER AP"
COCO_TASK = "COCO AP"
RECALL_TASK = "faces found"
FALSE_POSITIVES_TASK = "false positives"
ERROR_ANALYSIS_TASK = "error analysis"
BOX_TASKS = (WIDER_TASK, COCO_TASK, RECALL_TASK, FALSE_POSITIVES_TASK)
"""The first task in `BOX_TASKS` with a score is the detection term of the dataset's score."""

# The evaluator gathers all states in one collective call, so per-metric sync is disabled.
_METRIC_OPTIONS = {"sync_on_compute": False}


def select_metrics(
    dataset_info: DatasetInfo,
    coverage: LabelCoverage,
    metadata: ModelMetadata,
    normalizer: str | None,
) -> dict[str, FaceMetric]:
    """Build the metrics that apply to a model on a split.

    Args:
        dataset_info: The dataset's declarations.
        coverage: The labels that the split has.
        metadata: The model's metadata.
        normalizer: The landmark error's normalizer, or None for that of the dataset's scheme.

    Returns:
        Metrics by task name. Boxes are evaluated in every domain, to measure domain transfer.
    """

    def get_domains(task: str) -> list[str]:
        trained_domains = metadata.trained_tasks.get(task, [])
        return [domain for domain in trained_domains if task in coverage.tasks.get(domain, {})]

    metrics = _select_box_metrics(dataset_info, coverage, metadata.threshold)
    if len(metadata.trained_tasks.get("boxes", [])) > 1 and get_domains("boxes"):
        metrics["domain"] = DomainAccuracy(get_domains("boxes"), **_METRIC_OPTIONS)

    gt_scheme, predicted_scheme = dataset_info.labels.scheme, metadata.labels.scheme
    domains = get_domains("landmarks")
    if (
        gt_scheme
        and predicted_scheme
        and domains
        and find_common_scheme(gt_scheme, predicted_scheme)
    ):
        all_indices = range(predicted_scheme.landmark_count)
        indices = {name: metadata.trained_landmarks.get(name, all_indices) for name in domains}
        metrics["landmarks"] = LandmarkError(
            gt_scheme, predicted_scheme, indices, normalizer, **_METRIC_OPTIONS
        )
    elif normalizer:
        raise UserError(
            f"--normaliser {normalizer} does not apply: the model and {dataset_info.name} have no "
            "landmarks in common. Remove the option."
        )

    predicted_attributes = {attribute.name: attribute for attribute in metadata.labels.attributes}
    for attribute in dataset_info.labels.attributes:
        name = attribute.name
        if (domains := get_domains(name)) and predicted_attributes[name].kind == attribute.kind:
            metrics[name] = _build_attribute_metric(attribute, predicted_attributes[name], domains)
    return metrics


def _select_box_metrics(
    dataset_info: DatasetInfo, coverage: LabelCoverage, threshold: float
) -> dict[str, FaceMetric]:
    metrics: dict[str, FaceMetric] = {}
    if dataset_info.protocol == "wider" and any(
        name in coverage.face_subsets for name in wider.SUBSETS
    ):
        metrics[WIDER_TASK] = wider.WiderAveragePrecision(**_METRIC_OPTIONS)
    if coverage.face_count and not dataset_info.crops:
        metrics[COCO_TASK] = AveragePrecision(**_METRIC_OPTIONS)
    if coverage.face_count:
        metrics[RECALL_TASK] = Recall(threshold, **_METRIC_OPTIONS)
        subset_names = sorted(coverage.face_subsets)
        metrics[ERROR_ANALYSIS_TASK] = ErrorAnalysis(threshold, subset_names, **_METRIC_OPTIONS)
    if dataset_info.exhaustive and not dataset_info.crops:
        metrics[FALSE_POSITIVES_TASK] = FalsePositives(threshold, **_METRIC_OPTIONS)
    return metrics


def _build_attribute_metric(
    gt_attribute: Attribute, predicted_attribute: Attribute, domains: list[str]
) -> FaceMetric:
    if gt_attribute.is_numeric:
        low, high = gt_attribute.range
        return NumericError(gt_attribute.name, high - low, domains, **_METRIC_OPTIONS)
    classes = list(dict.fromkeys([*gt_attribute.classes, *predicted_attribute.classes]))
    return ClassAccuracy(gt_attribute.name, classes, domains, **_METRIC_OPTIONS)
