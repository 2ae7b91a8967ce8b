"""Tries a conversion on generated objects, with no cluster."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson
from pydantic import ValidationError

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.objects.custom_resource import CustomResource
from ctrlfwk._model.objects.kube_object import gvk_of
from ctrlfwk._model.patches.merge import difference
from ctrlfwk._model.wire import Json
from ctrlfwk._runtime.logs.log import describe_error
from ctrlfwk._webhook.conversion.annotations import INCOMPLETE, annotations_of, take_kept
from ctrlfwk._webhook.conversion.conversion import Conversion, Version, versions_of
from ctrlfwk._webhook.conversion.converter import Converter
from ctrlfwk._webhook.conversion.examples import Examples
from ctrlfwk._webhook.conversion.schema import Schema, body_of

__tracebackhide__ = True
_TRIES_FOR_EACH = 20
_ADD_EXAMPLES = "Give the fields whose form only your code knows some values, as in Field(examples=['5m', '1h'])."


def check_round_trip(
    conversion: Conversion[Any, Any], *given: CustomResource[Any], count: int = 200
) -> dict[str, list[str]]:
    """Check that objects of each version come back whole from the other, and that the methods always give one result.

    Args:
        conversion: What to try.
        *given: Objects of either version to try, beside the generated ones.
        count: How many to generate of each version. They are the same on every run.

    Returns:
        For each version, the fields that only came back through the annotation. Assert on it, since a field that you
        forgot to map is among them.

    Raises:
        AssertionError: It shows an object that fails.
    """
    converter, (old, new) = Converter([conversion]), versions_of(conversion)
    if strangers := [each for each in given if type(each) not in (old, new)]:
        raise UsageError(f"A {type(strangers[0]).__name__} was given. Pass a {old.__name__} or a {new.__name__}.")
    kept: dict[str, list[str]] = {}
    for model, other in ((old, new), (new, old)):
        schema, version, paths = Schema(model), gvk_of(model).version, set[str]()
        bodies = [body_of(each.to_wire()) for each in given if type(each) is model]
        # The empty body is what the API server sends when an apply moves from one version to the other.
        for body in [*bodies, *_generate(model, schema, count), {}]:
            if body:
                schema.fill_defaults(body)
            there = _try(converter, model, body, gvk_of(other).version)
            for part in take_kept(annotations_of(there), version) if body else ():
                paths.update(_paths(orjson.loads(part)))
        kept[version] = sorted(paths)
    return kept


def _generate(model: Version, schema: Schema, count: int) -> list[Json]:
    bodies: list[Json] = []
    refusal = None
    for seed in range(count * _TRIES_FOR_EACH):
        body = Examples(schema, seed, optional=(0.5, 1, 0)[seed % 3]).make(schema.root)
        try:
            # As the model writes it, so that a time's spelling is not taken for a loss.
            bodies.append(schema.prune(body_of(model.from_wire(body).to_wire()), body))
        except ValidationError as error:
            refusal = error
        if len(bodies) == count:
            break
    if refusal and not bodies:
        raise AssertionError(f"Cannot generate a {model.__name__}: {describe_error(refusal)}. {_ADD_EXAMPLES}")
    return bodies


def _try(converter: Converter, model: Version, body: Json, other: str) -> Json:
    gvk = gvk_of(model)
    wire = {"apiVersion": gvk.api_version, "kind": gvk.kind, "metadata": {"name": "demo"}} | body
    what = f"This {gvk.kind} of {gvk.version}, on its way to {other} and back"
    shown = orjson.dumps(body, option=orjson.OPT_INDENT_2).decode()
    try:
        there, again = converter.convert(wire, other), converter.convert(wire, other)
        back = converter.convert(there, gvk.version)
    except Exception as error:
        cure = "Convert every object that the model takes, or narrow the model." if body else ""
        raise AssertionError(f"{what}, raises {describe_error(error)}\n{shown}\n{cure} {_ADD_EXAMPLES}") from error
    if there != again:
        raise AssertionError(f"{what}, comes out differently each time: {difference(there, again)}\n{shown}")
    if body and body_of(back) != body:
        lack = annotations_of(back).get(INCOMPLETE) or difference(body, body_of(back))
        raise AssertionError(f"{what}, is changed: {lack}\n{shown}")
    return there


def _paths(fields: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, residue in fields.items():
        parts: Iterable[tuple[Json, str]] = [(residue["fields"], ".")] if residue.get("fields") else ()
        for inner, joint in parts or [(item.get("fields", {}), "[].") for item in residue.get("items", ())]:
            yield from _paths(inner, prefix + name + joint)
        if "value" in residue:
            yield prefix + name
