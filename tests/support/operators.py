"""The source of a small operator, for tests of the command to write into files."""

NOTE = """\
from ctrlfwk import CustomResource, Model, Reconciler, ResourceBuilder
from ctrlfwk.kinds import ConfigMap


class NoteSpec(Model):
    text: str = ""


class Note(CustomResource, group="cli.ctrlfwk.com", version="v1"):
    spec: NoteSpec


class NoteReconciler(Reconciler[Note]):
    def get_resources(self, ctx):
        data = {"code": "one", **ctx.custom_resource.spec.model_dump()}
        builder = ResourceBuilder(ctx, ConfigMap).with_name(ctx.custom_resource.name)
        return [builder.with_mutator(lambda _: ConfigMap(data=data)).build()]
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
