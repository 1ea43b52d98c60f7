"""The report's plots, under names that are long, many or not Latin."""

import base64
import re

import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

from federating import CLASSES, hashfed
from hashfed_sim.report import comparisons
from hashfed_sim.report.results import Spread, Summary
from simulating import owner, write_federation

NAMES = [
    "歴史的建造物と港湾の風景写真コレクション",
    "_船",
    *(f"Photographs of the harbour {n}" * 3 for n in "AB"),
]


def test_a_legend_has_every_entry_whole_and_inside_the_picture():
    settings = [f"a recipe with a very long name, number {number}" for number in range(30)]
    summaries = [
        Summary({"bits": "32", "recipe": s}, "mean", 32, 1, {"MAP": Spread(1, None)}) for s in settings
    ]
    comparisons.sweep(figure := Figure(layout="constrained"), summaries, "MAP")
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert [text.get_text().replace("\n", " ") for text in legend.get_texts()] == settings
    box = legend.get_window_extent()
    assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1)
    assert not box.overlaps(figure.axes[0].get_tightbbox())


@pytest.mark.slow
def test_without_a_font_the_browser_draws_whole_names_and_the_settings_have_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    words = {"class_words": {name: [word] for name, word in zip(NAMES, CLASSES, strict=True)}}
    file = write_federation(tmp_path, owner(tmp_path, "a", "image", 8, **words), classes=NAMES)
    done = hashfed("simulate", file, "--out", tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    drawing = base64.b64decode(re.search(r'weakest classes" src="data:image/svg\+xml;base64,(.*?)"', page)[1])
    written = "".join(re.findall(r">([^<]*)</text>", drawing.decode())).replace(" ", "")
    assert all(name.replace(" ", "") in written and f"<td>{name}</td>" in page for name in NAMES)
    assert "recipe: fast" in page and "codes: publish" in page and "Install one" in done.stderr
