"""An MkDocs hook that brings the source files, tables and figures that pages link to into the site.

Pages link to those files by their real paths, so the links also work in a checkout. A link to a
file that does not exist is left as it is, and MkDocs reports it.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

_DOCS = Path(__file__).parents[1].resolve()
_LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> None:
    linked = {
        _outside(page, link)
        for page in files.documentation_pages()
        for link in _LINK.findall(page.content_string)
    }
    for path in sorted(filter(None, linked)):
        content = path.read_bytes()
        title = f"# {path.relative_to(_DOCS.parent)}\n\n".encode()
        if path.suffix == ".py":
            content = b"---\nsearch: {exclude: true}\n---\n%b````python\n%b````\n" % (
                title,
                content,
            )
        elif path.suffix == ".md":
            content = title + content
        inclusion = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _place(path), content=content, inclusion=inclusion))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def moved(link: re.Match[str]) -> str:
        path = _outside(page.file, link[0])
        return os.path.relpath(_place(path), Path(page.file.src_uri).parent) if path else link[0]

    return _LINK.sub(moved, markdown)


def _outside(page: File, link: str) -> Path | None:
    """Returns the file that a link names, if it exists and is not a part of the manual."""
    path = ((_DOCS / page.src_uri).parent / link).resolve()
    return path if path.is_file() and not path.is_relative_to(_DOCS) else None


def _place(path: Path) -> str:
    return f"repository/{path.relative_to(_DOCS.parent)}" + (".md" if path.suffix == ".py" else "")
