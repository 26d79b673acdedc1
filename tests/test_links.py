"""Every link in the Markdown files leads to a file and a heading, and every page that another file names exists."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'\]\(([^)\s]+)\)|<img src="([^"]+)"')
NAMED_PAGE = re.compile(r"\bdocs/[\w/.-]+\.md(?:#[\w-]+)?")
# Inline code that is a path into the repository.
NAMED_PATH = re.compile(r"`((?:engine|kernels-ptx|server-min|tests|tools)/[\w/.-]*)[` ]")


def files():
    """The text of each file that is in the repository or would be added to it."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = [ROOT / name for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0")]
    return {path: path.read_text(encoding="utf-8", errors="replace") for path in paths if path.is_file()}


def anchors(page):
    """GitHub's names for a page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links(text):
    found = ["".join(groups) for groups in LINK.findall(FENCED.sub("", text))]
    return [link for link in found if "://" not in link]


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    good = "[a](#the-gpus-v1info) [b](page.md)"
    page.write_text(f'# The GPU\'s `/v1/info`\n```\n# Code\n```\n{good} [c](#code) [d](gone.md) <img src="gone.png">')
    assert [link for link in links(page.read_text()) if not resolves(link, page)] == ["#code", "gone.md", "gone.png"]


def test_links_resolve():
    found = [(path, link) for path, text in files().items() if path.suffix == ".md" for link in links(text)]
    assert len(found) > 100
    assert [f"{path.relative_to(ROOT)}: {link}" for path, link in found if not resolves(link, path)] == []


def test_pages_that_sources_and_scripts_name_exist():
    found = [(path, page) for path, text in files().items() for page in NAMED_PAGE.findall(text)]
    assert found
    assert [f"{path.relative_to(ROOT)}: {page}" for path, page in found if not resolves(page, ROOT / "README.md")] == []


def test_paths_that_the_docs_name_exist():
    pages = {path: text for path, text in files().items() if path.suffix == ".md" and path.name != "CHANGELOG.md"}
    found = [(path, name) for path, text in pages.items() for name in NAMED_PATH.findall(text)]
    assert found
    assert [f"{path.relative_to(ROOT)}: {name}" for path, name in found if not (ROOT / name).exists()] == []
