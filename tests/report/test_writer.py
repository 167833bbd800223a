"""The report, on run directories and evaluation directories with synthetic metrics."""

import csv
import io
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
import yaml

from anyface_pl.core.errors import UserError
from anyface_pl.metrics.results import Results
from anyface_pl.report.run_loader import load_runs
from anyface_pl.report.writer import build_report, write_report
from anyface_pl.runs.learning_curves import plot_learning_curves, read_training_log
from anyface_pl.runs.run_directory import RunDirectory, RunState
from tests.evaluation.dataset_factories import (
    FULL_METADATA,
    evaluate_images,
    write_multitask_dataset,
)

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/version_1"
MARKUP_NAME = r"=\input{x} 50% $a_$|<b>"


@pytest.fixture
def add_run(tmp_path):
    def write_run(
        seed,
        ap,
        *,
        status="finished",
        code="a",
        shards="s",
        size=640,
        unswept_value=0,
        init="i",
        **swept,
    ):
        directory = RunDirectory(tmp_path / f"run{len(list(tmp_path.iterdir()))}")
        state = RunState(
            status=status,
            settings={
                **swept,
                "optim.unswept": unswept_value,
                "seed": seed,
                "datamodule.seed": seed,
            },
            overrides={**swept, "seed": str(seed), "data.workers": str(seed)},
            checksums={"wider": shards},
            input_digests={"init": init},
            starts=[{"code": code, "ranks": 1, "accelerator": "cpu", "precision": "32-true"}],
        )
        directory.write_state(state)
        metrics = {"wider/ap_hard": ap, "wider/nme": ap / 10, "wider/found": 0.5, "cost/macs": 2e9}
        protocol = {"wider": {"size": size, "model": "tiny", "split": "val"}}
        Results(metrics, protocol, lower_is_better={"wider/nme"}).write(directory.metrics_path)
        return directory

    return write_run


@pytest.fixture
def add_evaluation(tmp_path):
    def write_evaluation(name, ap, split="val"):
        metrics = {"wider/ap_hard": ap, "cost/macs": 5e8, "cost/latency_ms": 12.0}
        results = Results(metrics, {"wider": {"size": 640, "split": split}})
        results.write(tmp_path / name / "metrics.json", model="weights/peer.onnx")

    return write_evaluation


@pytest.fixture
def build_report_with_rows(tmp_path):
    """Returns the report without writing it, and the rows of its CSV text."""

    def build_report_and_rows(**options):
        report = build_report(load_runs([tmp_path]), **options)
        return report, list(csv.DictReader(io.StringIO(report.csv_text)))

    return build_report_and_rows


def test_mean_std_and_paired_difference_with_t_interval(add_run, build_report_with_rows):
    for seed, ap in enumerate([0.50, 0.60, 0.70]):
        add_run(seed, ap, model="b")
    add_run(1, 0.62, model="a")
    add_run(2, 0.74, model="a")
    add_run(0, 0.99, model="a", status="running").record_failure("out of memory")
    report, (baseline, row) = build_report_with_rows(baseline="model=b")
    assert (baseline["model"], baseline["n"]) == ("b", "3")
    assert (row["n"], row["left_out"]) == ("2", "1 failed")
    fields = ("mean", "std", "delta", "delta_std", "seed_ci_low", "seed_ci_high")
    margin = 12.7062047 * 0.01  # Student's t for one degree of freedom, times the standard error.
    expected = [0.68, statistics.stdev([0.62, 0.74]), 0.03, statistics.stdev([0.02, 0.04])]
    expected += [0.03 - margin, 0.03 + margin]
    assert [float(row[f"wider/ap_hard {field}"]) for field in fields] == pytest.approx(expected)
    markdown = report.to_markdown()
    assert "[-9.71, +15.71]" in markdown and "out of memory" in markdown
    assert "Mixed" not in markdown and "Found" not in markdown


def test_table_has_readable_headers_percentages_and_bold_best_values(
    add_run, build_report_with_rows
):
    for seed in range(2):
        add_run(seed, 0.5 + seed / 100, **{"data.image_size": "320"})
        add_run(seed, 0.09, **{"data.image_size": "64"})
    report, _ = build_report_with_rows(baseline="320")
    assert report.to_latex().splitlines()[3:7] == [
        r"Image size & Seeds & AP hard (\%) & NME (\%) & GMACs \\",
        r"\midrule",
        r"320 & 2 & \textbf{50.5 $\pm$ 0.7} & 5.05 $\pm$ 0.07 & 2.00 \\",
        r"64 & 2 & 9.0 & \textbf{0.90} & 2.00 \\",
    ]


def test_baseline_is_matched_on_other_swept_keys(add_run, build_report_with_rows):
    for neck, ap in (("fpn", 0.1), ("pan", 0.5)):
        add_run(0, ap, loss="l1", neck=neck)
        add_run(0, ap * 1.5, loss="wing", neck=neck)
    _, rows = build_report_with_rows(baseline="l1")
    differences = {
        row["neck"]: float(row["wider/ap_hard delta"]) for row in rows if row["loss"] == "wing"
    }
    assert differences == pytest.approx({"fpn": 0.05, "pan": 0.25})


@pytest.mark.parametrize(
    ("run_options", "expected_text"),
    [
        ({"code": "b"}, "Mixed code"),
        ({"shards": "t"}, "Mixed shards"),
        ({"init": "j"}, "Mixed inputs: the contents of init changed"),
        ({"size": 1024}, "Mixed protocols: wider.size is 1024 or 640"),
        ({"unswept_value": 1}, "Unswept"),
        ({"status": "stopped"}, "max_time"),
    ],
)
def test_runs_that_differ_in_more_than_seed_are_not_averaged(
    add_run, build_report_with_rows, run_options, expected_text
):
    add_run(0, 0.2)
    add_run(1, 0.4, **run_options)
    report, rows = build_report_with_rows()
    assert sorted(row["wider/ap_hard mean"] for row in rows) == ["0.2", "0.4"]
    assert expected_text in report.to_markdown()


def test_repeated_unfinished_and_corrupt_runs_are_listed_but_not_averaged(
    add_run, build_report_with_rows
):
    add_run(0, 0.2)
    add_run(0, 0.2)
    add_run(1, 0.9, status="interrupted")
    add_run(2, 0.9).metrics_path.write_text("{")
    report, (row,) = build_report_with_rows(metric_patterns=["wider/*"])
    assert (row["n"], row["wider/ap_hard mean"], row["wider/found mean"]) == ("1", "0.2", "0.5")
    for reason in ("repeats a seed", "interrupted", "unreadable"):
        assert reason in report.to_markdown()


def test_evaluations_and_published_results_are_rows(
    add_run, add_evaluation, build_report_with_rows
):
    add_run(0, 0.5)
    published = {"source": "Paper (2023)", "metrics": {"wider/ap_hard": 0.9}}
    add_run(1, 0.6).config_path.write_text(yaml.safe_dump({"published": published}))
    add_evaluation("scrfd", 0.4)
    add_evaluation("run0/evaluation", 0.8, split="dev")
    report, rows = build_report_with_rows(baseline="scrfd")
    assert [" | ".join(row) for row in report.tables[0].rows] == [
        "scrfd | val | - | 40.0 | - | 0.50 | 12.0",
        "tiny | val | 2 | 55.0 ± 7.1 | 5.50 ± 0.71 | 2.00 | -",
        "peer.onnx | dev | - | 80.0 | - | 0.50 | 12.0",
        "Paper (2023)† |  | - | 90.0 | - | - | -",
    ]
    assert report.to_markdown().count("**") == 2 and "**55.0 ± 7.1**" in report.to_markdown()
    assert [row["wider/ap_hard delta_n"] for row in rows] == ["0", "2", "0", "0"]
    assert float(rows[1]["wider/ap_hard delta"]) == pytest.approx(0.15)


def test_command_writes_offline_page_plots_and_escaped_names(anyface, add_run, tmp_path):
    dataset, images = write_multitask_dataset(tmp_path / ".data")
    results = evaluate_images(dataset, FULL_METADATA, images)
    for name in ("plain", MARKUP_NAME):
        directory = add_run(0, 0.2, name=name)
        Results.merge([results, Results({"cost/macs": 1e9})]).write(directory.metrics_path)
        directory.log_path.write_text("step,loss/total\n1,2.0\n2,1.0\n")
        directory.plot_directory.mkdir()
        (directory.plot_directory / "predictions.png").write_bytes(b"faces")
    options = ["--baseline", "plain", "--metric", "toy/ap_hard"]
    status, output = anyface("report", tmp_path, *options)
    assert status == 0, output
    assert r"\|\<b\>" in output and "[+0.00, +0.00]" in output
    for stem in ("report", "report_learning_curves", "report_precision_recall"):
        assert (tmp_path / f"{stem}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
    assert f"'{MARKUP_NAME}" in (tmp_path / "report.csv").read_text()
    assert r"\textbackslash{}input\{x\} 50\% \$a\_\$" in (tmp_path / "report.tex").read_text()
    page = (tmp_path / "report.html").read_text()
    assert "|&lt;b&gt;" in page and "<b>" not in page
    assert page.count('src="') == page.count('src="data:image/svg+xml') == 3

    # A second report deletes the stale plots of the first.
    write_report([tmp_path], tmp_path, metric_patterns=["cost/macs"], include_images=True)
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 2
    assert not (tmp_path / "report.pdf").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(add_run, add_evaluation, build_report_with_rows, tmp_path):
    published = {"source": "Paper & co", "metrics": {"wider/ap_hard": 0.9}}
    for seed in range(2):
        directory = add_run(seed, 0.2 + seed / 10, name=MARKUP_NAME, strides="[8,16]")
        directory.config_path.write_text(yaml.safe_dump({"published": published}))
        add_run(seed, 0.1, name="plain", strides="[8]")
    add_evaluation("[peer]", 0.4)
    tables = build_report_with_rows(baseline="[peer]")[0].to_latex()
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize("filename", ["report.tex", "report.md", "report.png"])
def test_user_file_is_not_overwritten(add_run, tmp_path, filename):
    add_run(0, 0.2)
    (tmp_path / filename).write_text("My thesis")
    with pytest.raises(UserError, match="was not written by `anyface report`"):
        write_report([tmp_path], tmp_path)
    assert (tmp_path / filename).read_text() == "My thesis"
    assert not (tmp_path / "report.csv").exists()


def test_version_1_report_is_replaced_unless_edited(tmp_path):
    for name in ("original", "edited"):
        shutil.copytree(FIXTURE_DIRECTORY / "report", tmp_path / name)
    with (tmp_path / "edited/report.md").open("a") as file:
        file.write("My conclusions.\n")
    roots = [FIXTURE_DIRECTORY / "evaluation"]
    assert "Results on toy" in write_report(roots, tmp_path / "original")[0]
    with pytest.raises(UserError, match=r"report\.md was not written"):
        write_report(roots, tmp_path / "edited")


def test_invalid_arguments_produce_error_messages(anyface, add_run, tmp_path):
    assert "No run" in anyface("report", tmp_path)[1]
    add_run(0, 0.2, model="a")
    add_run(0, 0.2, model="b")
    assert "model=a; model=b" in anyface("report", tmp_path, "--baseline", "c")[1]
    assert "wider/ap_hard" in anyface("report", tmp_path, "--metric", "wider/hard")[1]


def test_learning_curves_are_plotted_from_sparse_log(add_run):
    directory = add_run(0, 0.2)
    directory.log_path.write_text("step,loss/total,dev/selection\n1,2.5,\n2,nan,\n2,,0.3\n3,1e")
    assert read_training_log(directory.log_path) == {
        "loss/total": {1: 2.5},
        "dev/selection": {2: 0.3},
    }
    plot_learning_curves(directory)
    assert (directory.plot_directory / "learning_curves.png").read_bytes().startswith(b"\x89PNG")
