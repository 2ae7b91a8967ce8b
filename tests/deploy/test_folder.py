"""What `ctrlfwk manifests --output` does to the files that it finds."""

import codecs
import shutil

import pytest

from tests.support.command import ctrlfwk


def write(folder, *flags):
    return ctrlfwk("manifests", "samples.widget", "--image=op:1", "--format=helm", "--output", folder, *flags)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_updates_its_own_files_and_leaves_all_others(tmp_path):
    write(tmp_path)
    assert write(tmp_path).stdout == f"{tmp_path} is up to date.\n"
    (tmp_path / "templates/mine.yaml").write_bytes(b"\xff mine")
    shutil.copy(tmp_path / "templates/crds.yaml", tmp_path / "templates/my-copy.yaml")
    before = contents(tmp_path)

    done = write(tmp_path, "--no-crds", "--image=op:2")
    after = contents(tmp_path)
    assert before.keys() - after.keys() == {"templates/crds.yaml"}
    assert {name for name in after if after[name] != before[name]} == {"Chart.yaml", "values.yaml"}
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["Wrote", "Wrote", "Removed"]


@pytest.mark.parametrize("name", ["values.yaml", "values.schema.json", "templates/rbac.yaml"])
@pytest.mark.parametrize("was_written", [False, True])
def test_a_foreign_or_edited_file_stops_it_with_nothing_changed(tmp_path, name, was_written):
    if was_written:
        write(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    with (tmp_path / name).open("a") as file:
        file.write("# mine\n")
    before = contents(tmp_path)
    done = write(tmp_path, "--image=op:2")
    assert done.returncode == 2 and name in done.stderr and "Nothing was written" in done.stderr
    assert contents(tmp_path) == before


def test_an_edited_file_that_is_no_longer_needed_stays(tmp_path):
    write(tmp_path)
    crds = tmp_path / "templates/crds.yaml"
    crds.write_text(crds.read_text() + "# mine\n")
    assert write(tmp_path, "--no-crds").returncode == 0 and crds.exists()


def test_the_line_endings_of_windows_are_no_edit(tmp_path):
    write(tmp_path)
    for name, content in contents(tmp_path).items():
        (tmp_path / name).write_bytes(codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n"))
    assert write(tmp_path, "--image=op:2").stdout == f"Wrote {tmp_path / 'Chart.yaml'}\n"


def test_a_link_is_neither_followed_nor_replaced(tmp_path):
    (tmp_path / "Chart.yaml").symlink_to(tmp_path / "elsewhere")
    assert write(tmp_path).returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["Chart.yaml"]


def test_a_file_where_the_folder_should_be_is_named(tmp_path):
    (tmp_path / "chart").write_text("mine")
    done = write(tmp_path / "chart")
    assert done.returncode == 2 and "Cannot write" in done.stderr
    assert contents(tmp_path) == {"chart": b"mine"}
