"""The manual's code runs as it is written, its links lead somewhere, and every public name is documented."""

import inspect
import json
import re
import textwrap
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import acl_jax as acl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FIRST_RELEASE = ROOT / "tests/first_release/examples"
FENCED = re.compile(r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"""\]\(([^)\s]+)|^\[[^]]+\]: +(\S+)|(?:src|href)="([^"]+)\"""", re.MULTILINE)
PYTREE_PROTOCOL = ("tree_flatten", "tree_unflatten")


def examples(page):
    """Each Python block, after enough blank lines that a traceback gives the page's line numbers."""
    text = page.read_text("utf-8") if page.exists() else ""
    blocks = (block for block in FENCED.finditer(text) if block["language"] in ("python", "py"))
    return ["\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"]) for block in blocks]


def prose(path):
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return FENCED.sub("", text)


def anchors(page):
    headings = re.findall(r"^#+ +(.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value)
        if inspect.ismodule(value) or callable(value):
            yield f"{module.__name__}.{name}", value


def methods(cls):
    """Those that acl_jax defines, in the class or in a base."""
    kinds = (property, cached_property, classmethod, staticmethod)
    for base in (base for base in cls.__mro__ if base.__module__.startswith("acl_jax")):
        for name, member in vars(base).items():
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, kinds)):
                yield name


@pytest.mark.parametrize("name", sorted({page.stem for page in [*filter(examples, PAGES), *FIRST_RELEASE.iterdir()]}))
def test_the_examples_run_and_so_do_the_first_release_s(name, tmp_path, monkeypatch):
    """The two versions of a page have their own variables. A block that both have runs once, and sets them in both."""
    monkeypatch.chdir(tmp_path)
    old_page, page = FIRST_RELEASE / f"{name}.txt", {page.stem: page for page in PAGES}.get(name, tmp_path / "removed")
    old, new = examples(old_page), examples(page)
    old_names, names = {"__name__": "manual"}, {"__name__": "manual"}
    edits = SequenceMatcher(None, list(map(str.strip, old)), list(map(str.strip, new))).get_opcodes()
    for edit, old_start, old_end, start, end in edits:
        before = dict(names)
        for example in new[start:end]:
            exec(compile(example, str(page), "exec"), names)
        if edit == "equal":
            old_names |= {key: value for key, value in names.items() if key not in before or before[key] is not value}
        else:
            for example in old[old_start:old_end]:
                exec(compile(example, str(old_page), "exec"), old_names)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for match in LINK.finditer(re.sub(r"`[^`\n]*`", "", prose(page))):
        link = urlsplit(match[match.lastindex])
        if link.scheme:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists() or (link.fragment and target.suffix == ".md" and link.fragment not in anchors(target)):
            broken.append(link.geturl())
    assert not broken


def test_every_public_function_and_class_has_an_example():
    named = dict(public(acl))
    assert {"acl_jax.conv2d", "acl_jax.layout.convert", "acl_jax.window.Window", "acl_jax.viz.show"} <= named.keys()
    assert not [name for name, value in named.items() if not value.__doc__]
    assert not [name for name, value in named.items() if callable(value) and ">>>" not in value.__doc__]


def test_every_public_method_has_a_docstring():
    undocumented = [
        f"{name}.{method}"
        for name, cls in public(acl)
        if inspect.isclass(cls)
        for method in methods(cls)
        if method not in PYTREE_PROTOCOL and not inspect.getdoc(getattr(cls, method))
    ]
    assert not undocumented
