import operator
import sys

import pytest
import yaml

from ctrlfwk import UsageError
from ctrlfwk._cli.targets import load_models, load_reconcilers, locate
from tests.support.command import ctrlfwk
from tests.support.operators import NOTE, write

PACKAGE = {"pkg/__init__.py": "", "pkg/notes.py": NOTE}
RELATIVE = "from .notes import NoteReconciler\n"
CONFIGURED = NOTE + "\n    def __init__(self, size):\n        self.size = size\n"


def names(*targets):
    return [type(each).__name__ for each in load_reconcilers(targets)]


@pytest.mark.parametrize(
    ("files", "target", "source"),
    [
        ({"notes.py": NOTE}, "notes", "notes.py"),
        ({"notes.py": NOTE}, "notes.py", "notes.py"),
        ({"my-notes.v2.py": NOTE}, "my-notes.v2.py", "my-notes.v2.py"),
        ({"a/main.py": "from notes import *", "a/notes.py": NOTE}, "a/main.py", "a/main.py"),
        ({"loose/notes.py": NOTE}, "loose.notes", "loose"),
        (PACKAGE, "pkg.notes", "pkg"),
        (PACKAGE | {"pkg/operator.py": RELATIVE}, "pkg/operator.py", "pkg"),
        (PACKAGE | {"pkg/__init__.py": RELATIVE}, "pkg/", "pkg"),
        (PACKAGE | {"pkg/__init__.py": RELATIVE}, "pkg/__init__.py", "pkg"),
        ({f"src/{name}": text for name, text in PACKAGE.items()}, "src/pkg/notes.py", "src/pkg"),
    ],
)
def test_a_target_is_a_module_a_file_or_a_package(folder, files, target, source):
    write(folder, files)
    assert locate(target) == folder / source
    assert names(target) == ["NoteReconciler"]
    assert [each.__name__ for each in load_models([target])] == ["Note"]


@pytest.mark.parametrize("target", ["operator.py", "./operator.py", "operator"])
def test_a_file_called_operator_runs_and_leaves_the_standard_module_alone(folder, target):
    write(folder, {"operator.py": "import operator\nassert operator.add(1, 1) == 2\n" + NOTE})
    assert names(target, "operator.py") == ["NoteReconciler"]
    assert sys.modules["operator"] is operator


def test_a_neighbour_of_the_target_hides_an_installed_package_but_no_standard_module(folder, monkeypatch):
    for name in ("colorsys", "iniconfig"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    check = "import colorsys, iniconfig\nassert iniconfig.IS_MINE and colorsys.rgb_to_hls\n"
    write(folder, {"colorsys.py": "", "iniconfig.py": "IS_MINE = True", "notes.py": check + NOTE})
    assert names("notes") == ["NoteReconciler"]


def test_a_reconciler_that_several_targets_export_is_registered_once(folder):
    write(folder, PACKAGE | {"pkg/again.py": RELATIVE + "Alias = NoteReconciler", "top.py": "from pkg.notes import *"})
    targets = ("pkg.notes", "pkg/notes.py", "pkg.again", "top.py", "top")
    assert names(*targets) == ["NoteReconciler"]
    assert len(load_models(targets)) == 1


def test_two_files_of_one_name_are_two_targets(folder):
    write(folder, {"a/main.py": NOTE, "b/main.py": NOTE.replace("Note", "Memo")})
    assert names("a/main.py", "b/main.py") == ["NoteReconciler", "MemoReconciler"]


def test_an_instance_stands_for_its_class_in_every_target(folder):
    write(folder, {"notes.py": CONFIGURED, "big.py": "import notes\nreconciler = notes.NoteReconciler(9)"})
    assert [each.size for each in load_reconcilers(["notes", "big", "big.py"])] == [9]


def test_a_list_of_instances_counts_only_if_all_names_it(folder):
    listed = "from notes import NoteReconciler\nmany = [NoteReconciler(1), NoteReconciler(2)]\n"
    write(folder, {"notes.py": CONFIGURED, "loose.py": listed, "named.py": listed + "__all__ = ['many']"})
    assert [each.size for each in load_reconcilers(["named"])] == [1, 2]
    assert len(load_models(["named"])) == 1
    with pytest.raises(UsageError, match="name their list in `__all__`"):
        load_reconcilers(["loose"])


def test_a_class_that_is_only_subclassed_or_left_out_of_all_is_not_run(folder):
    child = "from notes import NoteReconciler\nclass Mine(NoteReconciler): ...\n"
    write(folder, {"notes.py": NOTE, "mine.py": child, "chosen.py": child + "__all__ = ['NoteReconciler']"})
    assert (names("mine"), names("chosen")) == (["Mine"], ["NoteReconciler"])


def test_what_a_target_prints_stays_out_of_the_crds(folder):
    write(folder, {"notes.py": "print('loading: [')\n" + NOTE})
    status, output, errors = ctrlfwk("crds", "notes")
    assert (status, errors) == (0, "loading: [\n")
    assert yaml.safe_load(output)["metadata"]["name"] == "notes.cli.ctrlfwk.com"


@pytest.mark.parametrize(
    ("files", "target", "message"),
    [
        ({}, "absent.notes", "There is no module absent.notes."),
        (PACKAGE, "pkg.absent", "There is no module pkg.absent."),
        ({}, "absent.py", "There is no file absent.py."),
        ({}, ".notes", "'.notes' is no module name."),
        ({"a/notes.yaml": ""}, "a/notes.yaml", "a/notes.yaml is no Python file or package."),
        ({"notes.py": "x = 1"}, "notes", "notes has no reconciler. Define or import"),
        ({"notes.py": "\nimport absent_library"}, "notes", "notes.py, line 2): ModuleNotFoundError: No module named"),
        ({"notes.py": "import other", "other.py": "\n\ndef ("}, "notes", "other.py, line 3): SyntaxError:"),
        ({"operator.py": "1 / 0"}, "operator.py", "operator.py, line 1): ZeroDivisionError"),
        ({"notes.py": "raise SystemExit(0)"}, "notes", "it exits when imported"),
        ({"notes.py": "__all__ = ['Gone']"}, "notes", "lists Gone in __all__"),
        ({"json/__init__.py": "", "json/notes.py": NOTE}, "json/notes.py", "json, is taken by another module"),
        ({"notes.py": CONFIGURED}, "notes", "If it takes arguments, put an instance"),
        ({"notes.py": NOTE + "\n    def __init__(self):\n        {}['URL']"}, "notes", "Cannot make a NoteReconciler"),
    ],
)
def test_a_bad_target_gets_one_line_that_says_what_is_wrong(folder, files, target, message):
    write(folder, files)
    status, output, errors = ctrlfwk("run", target)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert errors.startswith("Error: ") and message in errors
