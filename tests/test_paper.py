"""The page that leads from the paper to the code links to things that exist."""

import ast
import re

import pytest

from tests.helpers import ROOT

PAGE = ROOT / "docs/explanation/paper.md"
LINKS = re.findall(r"\[`([\w.]+)`\]\((\S+?\.py)\)", PAGE.read_text())


def defines(path, dotted_name):
    scope = ast.parse(path.read_text())
    for name in dotted_name.split("."):
        scope = next((node for node in scope.body if getattr(node, "name", None) == name), None)
        if scope is None:
            return False
    return True


@pytest.mark.parametrize(("name", "link"), LINKS)
def test_each_function_is_in_the_file_that_it_links_to(name, link):
    assert defines(PAGE.parent / link, name)


def test_a_method_that_has_moved_would_be_noticed():
    assert ("Loop.learn", "../../einet/loop.py") in LINKS
    assert not defines(ROOT / "einet/loop.py", "Devices.learn")
