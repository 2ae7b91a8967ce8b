from ctrlfwk import Bundle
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
