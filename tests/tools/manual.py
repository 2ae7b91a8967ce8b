"""Hooks for mkdocs: the README is the front page, and `<!-- table: NAME -->` becomes a table made from the source."""

import ast
import inspect
import itertools
import re
from pathlib import Path

import ctrlfwk
from ctrlfwk._manager.monitoring import metrics

_README = Path(__file__).parents[2] / "README.md"


def on_files(files, config):
    from mkdocs.structure.files import File

    text = re.sub(r"\[([^]]+)\]\((?!docs/|https:)[^)]+\)", r"\1", _README.read_text())  # The site has only docs/.
    files.append(File.generated(config, "index.md", content=text.replace("](docs/", "](")))


def on_page_markdown(markdown, **_):
    markdown = markdown.replace("](../README.md", "](index.md")
    return re.sub(r"<!-- table: (\w+) -->", lambda match: table(match[1]), markdown)


def table(name):
    head, *rows = {"settings": _settings, "metrics": _metrics}.get(name, lambda: _members(name))()
    lines = (" | ".join(row) for row in [head, ["---"] * len(head), *rows])
    return "\n".join(f"| {line} |" for line in lines)


def _settings():
    yield "Flag", "Default", "Meaning"
    texts = _described(ctrlfwk.Settings)
    for name, field in ctrlfwk.Settings.model_fields.items():
        yield f"`--{name.replace('_', '-')}`", f"`{field.default}`" if field.default else "", texts[name][1]


def _metrics():
    """From the source, since a metric is only shown once its first event has happened."""
    yield "Metric", "Labels", "Meaning"
    calls = (node for node in ast.walk(ast.parse(inspect.getsource(metrics))) if isinstance(node, ast.Call))
    made = (call.args for call in calls if ast.unparse(call.func) in ("counter", "histogram", "gauge"))
    for name, text, labels in sorted(made, key=lambda args: args[0].value):
        yield f"`{name.value}`", ", ".join(eval(ast.unparse(labels), vars(metrics))), text.value


def _members(name):
    yield "Member", "Meaning"
    found = {}
    for base in getattr(ctrlfwk, name).__mro__:
        if base.__module__.startswith("ctrlfwk."):
            found |= {key: row for key, row in _described(base).items() if key not in found}
    yield from ((f"`{title}`", text) for title, text in found.values())


def _described(cls):
    """Each public member that has a docstring: how it is written, and that docstring's first paragraph."""
    found, body = {}, ast.parse(inspect.getsource(cls)).body[0].body
    for node, following in itertools.zip_longest(body, body[1:]):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names = [each.arg for each in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)][1:]
            is_property = "property" in map(ast.unparse, node.decorator_list)
            name, rest, text = node.name, "" if is_property else f"({', '.join(names)})", ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            name, rest, text = node.target.id, node.value and f" = {ast.unparse(node.value)}", following.value.value
        else:
            continue
        if text and name[0] != "_":
            found[name] = name + (rest or ""), " ".join(text.split("\n\n")[0].split())
    return found
