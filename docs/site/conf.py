"""The manual as a site. Its source is the repository's root, so links work there and here."""

import runpy
from pathlib import Path

from sfhdask import __version__

HERE = Path(__file__).parent

project = "sfhdask"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/site/reference/*.md"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_param = False


def _add_contents(app, name, source):
    if name == root_doc:
        source[0] += (HERE / "contents.txt").read_text(encoding="utf-8")


def setup(app):
    (HERE / "reference").mkdir(exist_ok=True)
    for page in runpy.run_path(str(HERE / "generated.py"))["PAGES"]:
        (HERE / "reference" / f"{page.__name__}.md").write_text(page(), encoding="utf-8")
    app.connect("source-read", _add_contents)
