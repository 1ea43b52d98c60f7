import shutil
import subprocess

import pytest

from hashfed_sim.simulation import study
from hashfed_sim.simulation.sweep import variants
from simulating import paired_owner, write_federation

NAME = r"[a]_50% & $b^2$ | #1 <\input{x}>~*"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("summary")
    site = paired_owner(folder, split={"owners": 50}, cohort={"name": "all", "rounds": 4, "width": 8})
    methods = {NAME: {"cohort.strategy": "FedAvg", "cohort.fraction": 0.1}, "cca": {"baseline": "cca-itq"}}
    file = write_federation(folder, site, methods=methods, sweep={"bits": [16, 8], "seed": [0, 1]})
    return folder / "out", study.run_study(file, variants(file, []), folder / "out", study.StudyOptions(k=5))


@pytest.mark.slow
def test_the_tables_have_methods_by_directions_and_lengths_with_names_escaped(report):
    out, results = report
    found = {(s.set["method"], s.direction, s.bits): s.figures["MAP"] for s in results.summaries()}
    _, _, head, _, first, second = (out / "tables/map.md").read_text().splitlines()
    columns = [(way, bits) for way in ("image → text", "text → image") for bits in (8, 16)]
    assert head == "| method | " + " | ".join(f"{way}, {bits} bits" for way, bits in columns) + " |"
    assert (
        second
        == "| cca | " + " | ".join("**{:.3f}** ± {:.3f}".format(*found["cca", *c]) for c in columns) + " |"
    )
    assert first.startswith(r"| \[a\]\_50% \& \$b^2\$ \| #1 \<\\input{x}\>\~\* | 0.")
    latex = (out / "tables/map.tex").read_text()
    assert r"{[}a]\_50\% \& \$b\textasciicircum{}2\$" in latex and r"\input" not in latex
    assert r"\textbf{{{:.3f}}}{{\tiny$\pm${:.3f}}} \\".format(*found["cca", *columns[-1]]) in latex
    assert "Bold marks the best of the rows that differ only in method." in latex
    assert "MAP@5 on hashfed" in (out / "tables/map-at-k.md").read_text()
    assert all((out / "plots" / f"{name}.pdf").exists() for name in ("progress", "spread", "sweep"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_without_any_package(report, tmp_path):
    text = (report[0] / "tables/map.tex").read_text()
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{text}\end{{document}}")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
