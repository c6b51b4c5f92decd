"""The manual is true to the code: its examples run, its links lead somewhere, and its indexes are whole."""

import operator
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest

import jaxlogreg as jl

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "notebooks/README.md", *DOCS]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """Each block after as many empty lines as precede it, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    blocks = [block for block in FENCE.finditer(text) if block[1] == "python"]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def prose(page):
    if page.suffix == ".ipynb":
        return "\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=name)
def test_links_lead_somewhere(page):
    broken = [
        (name(target), anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


@pytest.mark.parametrize(
    ("index", "pages"), [("README.md", DOCS), ("notebooks/README.md", NOTEBOOKS)], ids=["docs", "notebooks"]
)
def test_every_page_is_listed(index, pages):
    assert not {page.resolve() for page in pages} - {target for target, _ in links(ROOT / index)}


def test_the_api_page_lists_exactly_the_public_names():
    modules = ("analytic", "plot", "sklearn")
    public = {*jl.__all__} - {*modules}
    public |= {f"{module}.{member}" for module in modules for member in getattr(jl, module).__all__}
    assert set(re.findall(r"`jl\.([\w.]+)`", prose(ROOT / "docs/api.md"))) == public
    assert all(operator.attrgetter(member)(jl).__doc__ for member in public)
