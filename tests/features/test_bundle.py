import pytest

from ctrlfwk import Bundle, UsageError
from tests.support.gadgets import offline_context


def manifest(*kinds):
    return "\n---\n".join(f"{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}}}" for kind in kinds)


def kinds(bundle):
    return [resource._gvk.kind for resource in bundle.resources(offline_context())]


def test_what_others_need_comes_first_and_what_intercepts_them_comes_last(tmp_path):
    file = tmp_path / "release.txt"
    file.write_text(
        manifest(
            "ValidatingWebhookConfiguration",
            "Pod",
            "Thing",
            "RoleBinding",
            "Role",
            "CustomResourceDefinition",
            "Namespace",
        )
    )
    assert kinds(Bundle(file)) == [
        "Namespace",
        "CustomResourceDefinition",
        "Role",
        "RoleBinding",
        "Pod",
        "Thing",
        "ValidatingWebhookConfiguration",
    ]


def test_a_folder_is_read_with_its_subfolders_and_without_hidden_entries(tmp_path):
    files = {"..data/a.yaml": "A", "sub/b.YML": "B", ".c.yaml": "C", "README.md": "D"}
    for name, kind in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(manifest(kind))
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    assert kinds(Bundle(tmp_path)) == ["A", "B"]


def test_customizing_edits_a_copy_and_can_ask_for_data_to_be_pruned(tmp_path):
    def customize(builder, obj):
        obj.metadata.labels["was"] = obj.name
        builder.with_retain(False)

    (tmp_path / "a.yaml").write_text(manifest("Namespace"))
    bundle = Bundle(tmp_path)
    [changed], [plain] = bundle.resources(offline_context(), customize), bundle.resources(offline_context())
    assert (changed._is_retained, changed._mutator(None).metadata.labels) == (False, {"was": "a"})
    assert (plain._is_retained, plain._mutator(None).metadata.labels) == (True, {})


def test_an_object_that_two_files_hold_alike_is_taken_once_and_one_that_differs_is_refused(tmp_path):
    (tmp_path / "crds.yaml").write_text(manifest("CustomResourceDefinition", "Role"))
    (tmp_path / "core.yaml").write_text(
        "kind: CustomResourceDefinition\napiVersion: v1\nmetadata:\n  name: a\nstatus: {}\n---\n"
        "{apiVersion: v1, kind: Role, metadata: {name: a, namespace: home}}"
    )
    assert kinds(Bundle(tmp_path)) == ["CustomResourceDefinition", "Role"]
    (tmp_path / "more.yaml").write_text("{apiVersion: v1, kind: Role, metadata: {name: a}, rules: []}")
    with pytest.raises(UsageError, match=r"more.yaml:1: Role a is also at .*core.yaml:7, and differs"):
        kinds(Bundle(tmp_path))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("resources: [a.yaml]", ["A"]),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nmetadata: {name: a}", ["A"]),
        (
            "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: a}",
            ["A", "Kustomization"],
        ),
    ],
)
def test_kustomizes_own_file_is_skipped_but_not_an_object_in_a_file_of_that_name(tmp_path, text, found):
    (tmp_path / "a.yaml").write_text(manifest("A"))
    (tmp_path / "kustomization.yaml").write_text(text)
    assert kinds(Bundle(tmp_path)) == found


@pytest.mark.parametrize("target", [".", ".."])
def test_links_that_lead_back_into_the_folder_are_refused(tmp_path, target):
    (folder := tmp_path / "release").mkdir()
    for name in "ab":
        (folder / name).symlink_to(target)
    with pytest.raises(UsageError, match="release/a leads to a folder that it is in"):
        kinds(Bundle(folder))


def test_a_folder_that_many_links_lead_to_is_read_once(tmp_path):
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(f"../{(level + 1) % 30}")
    (tmp_path / "29" / "a.yaml").write_text(manifest("A"))
    assert kinds(Bundle(tmp_path)) == ["A"]


def test_a_file_with_no_end_is_refused(tmp_path):
    (tmp_path / "a.yaml").symlink_to("/dev/zero")
    with pytest.raises(UsageError, match="limit of 64 MiB"):
        kinds(Bundle(tmp_path))
