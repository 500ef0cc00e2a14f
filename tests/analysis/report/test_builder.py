"""`write_report`, checked through its files and its terminal output."""

import io
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from unittest.mock import Mock
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from rich.console import Console

from analysis.claims.verdicts import replicate
from analysis.experiments.study import Study
from analysis.report import SECTIONS, write_report
from analysis.report.builder import prepare_report
from analysis.report.renderers import figures
from analysis.report.sections.notes import build_notes
from tests.analysis.report.printed import read_csv
from tests.analysis.simulated import (
    create_results,
    create_simulated_trial,
    generate_proteins,
    get_paper_trials,
    get_small_proteins,
)

TABLE = get_small_proteins()
MARKUP_NAME = "=1+<script>$\\x{|}_%&[b]../a"
CITATION_PATTERN = r"(?i)\bpaper|\bclaim|\bTables? [IV]+\b|\bFigure \d|Harkiolakis 2026"


class Page(HTMLParser):
    """The tags and the text of a directory's report.html."""

    def __init__(self, directory):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((directory / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def empty_figure_files(monkeypatch):
    """Plot each figure but skip saving it, which takes most of a small report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def create_trial(skill=None, **settings):
    return create_simulated_trial(TABLE, skill, **settings)


def render_text(renderable):
    console = Console(file=io.StringIO(), width=400)
    console.print(renderable)
    return console.file.getvalue()


def run_report(trials, directory, table=TABLE, replication=False):
    """Write the report of `trials`, and return its terminal output."""
    results = replace(create_results(table, trials, directory), replication=replication)
    return render_text(write_report([results], directory))


def list_stems(directory):
    return {path.stem for path in directory.iterdir()}


def test_write_report_gives_all_paper_tables_and_figures_on_one_offline_page(tmp_path):
    output = run_report(get_paper_trials(), tmp_path, replication=True)
    assert "is highest at radius 8 for φ" in output
    assert len(output.splitlines()) < 70
    assert re.search("Also on the page: .*by-model", output)
    assert "an uninformative model would score −" in output
    tables = {"radius", "by-resolution", "by-capacity", "by-dilations", "by-activation", "by-input"}
    tables |= {"classes", "class-references", "class-scaling", "joint", "redundancy", "accuracy"}
    tables |= {"replication", "saturation", "information", "methods", "by-model", "summary"}
    for name in tables:
        assert all((tmp_path / f"tables/{name}.{kind}").is_file() for kind in ("csv", "md", "tex"))
    for name in ("radius", "information", "classes", "learning", "ramachandran", "saturation"):
        ElementTree.parse(tmp_path / f"figures/{name}.svg")
        assert (tmp_path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    page = Page(tmp_path)
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert not re.search(r"\bnan\b|\bNone\b", page.text)
    assert "f" * 16 in page.text
    assert "(Harkiolakis 2026, Table III)" in page.text


def test_sections_without_replication_neither_grade_nor_cite_paper(tmp_path):
    study = Study(create_results(TABLE, get_paper_trials(), tmp_path), resamples=200)
    texts = list(build_notes(study))
    for title, blocks in (section for build in SECTIONS for section in build(study)):
        texts += [title, *(block if isinstance(block, str) else block.caption for block in blocks)]
    assert "Test bits by capacity." in " ".join(texts)
    assert [text for text in texts if re.search(CITATION_PATTERN, text)] == []
    assert any(result.verdict == "holds" for result in replicate(study))


@pytest.mark.usefixtures("empty_figure_files")
def test_trials_csv_lists_every_trial_with_its_bits(tmp_path):
    trials = [create_trial(), create_trial(seed=1), create_trial(radius=4, status="failed")]
    trials.append(create_trial(radius=16, status="missing"))
    output = run_report(trials, tmp_path, None)
    failed, first, _, missing = read_csv(tmp_path / "trials.csv")
    test_rows = [row for row in trials[0].scores().to_pylist() if row["split"] == "test"]
    nats = sum(row["reference_loss"] - row["loss"] for row in test_rows)
    expected_bits = nats / sum(row["residues"] for row in test_rows) / 0.69314718
    assert float(first["test_bits"]) == pytest.approx(expected_bits, abs=1e-5)
    assert float(first["test_low"]) < expected_bits < float(first["test_high"])
    assert (first["weights"], first["hit_cap"], first["device"]) == ("37732", "False", "cpu")
    assert (failed["status"], missing["status"], missing["test_bits"]) == ("failed", "missing", "")
    assert "1 failed and 1 not yet run" in output
    assert "The dataset is missing or changed" in output
    assert "the loss diverged" in Page(tmp_path).text


def test_write_report_without_finished_trials_writes_page(tmp_path):
    trials = [create_trial(status="missing"), create_trial(seed=1, status="pruned")]
    assert "1 not yet run and 1 pruned by the scheduler" in run_report(trials, tmp_path)
    assert "No trial has finished" in Page(tmp_path).text


def test_write_report_explains_two_chain_split_without_strands(tmp_path):
    rows = generate_proteins(10).to_pylist()
    rows = [row | {"ss3": [name.replace("E", "C") for name in row["ss3"]]} for row in rows]
    table = pa.Table.from_pylist(rows)
    trials = [create_simulated_trial(table, radius=radius) for radius in (0, 8)]
    output = run_report(trials, tmp_path, table, replication=True)
    assert all(part in output for part in ("not bracketed", "too few test chains"))
    assert read_csv(tmp_path / "tables/summary.csv")[0]["Test bits low"] == ""
    assert "has no strand residues" in Page(tmp_path).text
    verdicts = {row["Verdict"] for row in read_csv(tmp_path / "tables/replication.csv")}
    assert verdicts == {"inconclusive", "not run"}


@pytest.mark.usefixtures("empty_figure_files")
def test_write_report_omits_axis_and_class_sections_without_their_data(tmp_path):
    table = TABLE.drop_columns(["ss3", "cluster"])
    assert "P cover chain sampling only" in run_report(
        [create_simulated_trial(table)], tmp_path, table
    )
    omitted = {"radius", "information", "classes", "joint", "peaks"}
    assert not list_stems(tmp_path / "tables") & omitted


@pytest.mark.usefixtures("empty_figure_files")
def test_axis_table_has_differences_only_between_trials_on_same_chains(tmp_path):
    trials = [create_trial(learning_rate=rate) for rate in (0.003, 0.01)]
    trials += [create_trial(train_chains=50, input=name) for name in ("sequence", "profile")]
    run_report(trials, tmp_path, None)
    heading = "Δ bits (best − row)"
    assert all(row[heading] for row in read_csv(tmp_path / "tables/by-learning-rate.csv"))
    assert heading not in read_csv(tmp_path / "tables/by-input.csv")[0]
    assert "set require" in Page(tmp_path).text


def test_write_report_is_reproducible_and_removes_only_its_obsolete_files(tmp_path):
    trials = [create_trial(radius=radius) for radius in (4, 8)]
    first, second = tmp_path / "first", tmp_path / "second"
    for directory in (first, second):
        run_report(trials, directory, None)
    for path in first.rglob("*.*"):
        assert path.read_bytes() == (second / path.relative_to(first)).read_bytes()
    (first / "figures/user.svg").write_text("user")
    run_report(trials[:1], first, None)
    assert list_stems(first / "figures") == {"learning", "user"}


def test_write_report_escapes_user_names_in_every_format(tmp_path):
    rows = [row | {"id": MARKUP_NAME + row["id"]} for row in generate_proteins(30).to_pylist()]
    labels = [[MARKUP_NAME + str(index % 2) for index in range(len(rows))]]
    table = pa.Table.from_pylist(rows).append_column(MARKUP_NAME, labels)
    results = create_results(table, [create_simulated_trial(table)], tmp_path, MARKUP_NAME)
    results, directory = replace(results, dataset_name=MARKUP_NAME), tmp_path / "out"
    summary = write_report([results, replace(results, dataset=None)], directory)
    assert MARKUP_NAME in render_text(summary)
    page, tables = Page(directory), directory / "tables"
    assert MARKUP_NAME + "0003_A" in page.text
    assert "script" not in {tag for tag, _ in page.tags}
    assert {row["sweep"] for row in read_csv(directory / "trials.csv")} == {"'" + MARKUP_NAME}
    assert all(re.fullmatch(r"[a-z0-9-]+", name) for name in list_stems(tables))
    assert read_csv(next(tables.glob("1-*-nearest.csv")))[0]["Chain"].startswith("'=")
    latex = r"=1+$<$script$>$\$\textbackslash{}x\{$|$\}\_\%\&{[}b{]}../a"
    assert latex in next(tables.glob("1-*-nearest.tex")).read_text("utf-8")
    markdown = r"=1+\<script\>\$\\x{\|}\_%\&[b]../a"
    assert markdown in next(tables.glob("1-*-nearest.md")).read_text("utf-8")


@pytest.mark.usefixtures("empty_figure_files")
def test_comparison_lists_all_peaks_and_verdicts_of_replication_sweeps_only(tmp_path):
    sweeps = []
    for skill, replication in [(0.03, True), (0.03, False), (0.09, True)]:
        results = create_results(None, [create_trial(), create_trial(skill, radius=32)], tmp_path)
        sweeps.append(replace(results, replication=replication))
    assert "The peak radius ranges from 8 to 32." in render_text(write_report(sweeps, tmp_path))
    peaks = [row["Peak radius"] for row in read_csv(tmp_path / "tables/summary.csv")]
    assert peaks == ["8 (edge)", "8 (edge)", "32 (edge)"]
    (row,) = read_csv(tmp_path / "tables/replication.csv")
    assert (row["Verdict 1"], row["Verdict 3"]) == ("holds", "does not hold")
    assert "Verdict 2" not in row


def test_report_modules_defer_slow_imports():
    code = (
        "import sys, analysis.evaluation.summary, analysis.report.renderers.terminal\n"
        "assert not {'matplotlib', 'jinja2', 'analysis.experiments'} & set(sys.modules)\n"
        "from analysis.report import write_report\n"
        "assert not {'matplotlib', 'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_write_report_redraws_figure_only_if_its_data_changes(tmp_path, monkeypatch):
    trials, figure = [create_trial(radius=r) for r in (4, 8)], tmp_path / "figures/radius.pdf"
    run_report(trials, tmp_path, None)
    original = figure.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr("analysis.report.renderers.plotting._create_canvas")
        run_report(trials, tmp_path, None)
    run_report([trials[0], create_trial(0.061)], tmp_path, None)
    assert figure.read_bytes() != original


@pytest.mark.usefixtures("empty_figure_files")
def test_redundancy_section_shows_progress_and_caches_across_sweeps(tmp_path, capsys):
    table = generate_proteins(20, seed=7)
    for name, expects_alignment in (("first", True), ("second", False)):
        run_report([create_simulated_trial(table)], tmp_path / name, table)
        assert ("Aligning" in capsys.readouterr().err) == expects_alignment


def test_prepare_report_computes_what_needs_no_trial(tmp_path, monkeypatch):
    table = generate_proteins(20, seed=8)
    trials = [create_simulated_trial(table, radius=radius) for radius in (0, 4)]
    results = create_results(table, trials, tmp_path)
    pending = [replace(trial, status="missing", scores=None) for trial in trials]
    prepare_report(replace(results, trials=pending), lambda *_: None)
    monkeypatch.delattr("analysis.redundancy.compute_redundancy")
    monkeypatch.delattr("analysis.experiments.separation.mutual_information")
    monkeypatch.setattr(figures, "_render_files", Mock(return_value={"svg": b"", "pdf": b""}))
    write_report([results], tmp_path)
    prerendered = {path.stem for path in tmp_path.glob("figures/*.pdf") if path.read_bytes()}
    assert prerendered == {"information", "ramachandran"}


@pytest.mark.usefixtures("empty_figure_files")
def test_class_references_omit_holdout_of_single_validation_chain(tmp_path):
    table = generate_proteins(5)
    run_report([create_simulated_trial(table, validation="half")], tmp_path, table)
    assert "held-out half" not in (tmp_path / "tables/class-references.csv").read_text("utf-8")


@pytest.mark.usefixtures("empty_figure_files")
def test_joint_table_without_control_has_no_empty_columns(tmp_path):
    run_report([create_trial(angle="joint")], tmp_path)
    row = read_csv(tmp_path / "tables/joint.csv")[0]
    assert "Coupled" in row
    assert not {"Independent", "Δ bits"} & row.keys()
