"""A feature that the engine has never heard of: notes on a board outside the cluster."""

from ctrlfwk import GVK, ObjectKey, Unstructured
from ctrlfwk._engine.feature import Feature, Removal
from ctrlfwk._engine.outcome.results import ResourceResult
from ctrlfwk._engine.record.section import names_section, own_finalizer
from ctrlfwk._engine.steps.resource import Resource

NOTE = GVK("toy.ctrlfwk.com", "v1", "Note")
NOTES = names_section("notes", is_remembered=True, finalizers=own_finalizer)
BOARD = set()
"""Each note, with its owner's key."""


def note(name):
    return Note(_gvk=NOTE, _model=Unstructured, _key=ObjectKey(name), _namespace="")


class Note(Resource):
    async def _reconcile(self, state, key, result):
        state.declare(NOTE, key)
        state.record[NOTES] |= {key.name}
        result.action, result.after = "unchanged", {"metadata": {"name": key.name}}
        if (state.primary.key, key.name) not in BOARD:
            result.action = "create"
            await state.door.call("pinning a note", BOARD.add, (state.primary.key, key.name))


class Notes(Feature):
    section = NOTES

    async def undo(self, state, why, result):
        def removal(name):
            async def run(result, _):
                await state.door.call("unpinning a note", BOARD.discard, (state.primary.key, name))
                result.resources.append(ResourceResult(NOTE, ObjectKey(name), "prune"))
                state.record[NOTES] -= {name}

            return Removal(f"Note {name}", run)

        names = () if why == "release" else state.record[NOTES]
        return [removal(name) for name in names if not state.is_declared(NOTE, ObjectKey(name))]
