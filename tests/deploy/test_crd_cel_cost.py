"""The cost of `Immutable`'s rules: we refuse a string first where the server would, and nothing that it takes."""

import random
from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from pydantic import Field, create_model

from ctrlfwk import ApiError, CustomResource, Immutable, ListMap, Model, UsageError
from ctrlfwk._deploy.crd import transitions
from ctrlfwk._deploy.crd.definition import build_crd


def model(**fields):
    return create_model("Part", __base__=Model, **fields)


def kind_with(**fields):
    keywords = {"group": "cost.test.ctrlfwk.com", "version": "v1"}
    return create_model("Thing", __base__=CustomResource, __cls_kwargs__=keywords, spec=model(**fields))


def up_to(length, annotation):
    return annotation if length is None else Annotated[annotation, Field(max_length=length)]


def ports(most=None, **fields):
    return Annotated[up_to(most, list[model(**{"name": str} | fields)]), ListMap("name")]


def fixed(annotation):
    return Annotated[annotation, Immutable]


def test_an_immutable_string_in_a_list_map_is_refused_with_the_fields_that_need_a_max_length():
    message = r"^Thing\.spec\.ports\[\]\.host: .* Give the field, and each list .* a max_length"
    with pytest.raises(UsageError, match=message):
        build_crd(kind_with(ports=ports(host=fixed(str))))


def test_an_immutable_key_costs_nothing_since_it_cannot_change():
    assert build_crd(kind_with(ports=ports(name=fixed(str)))) == build_crd(kind_with(ports=ports()))


def random_kind(rng):
    def length():
        return rng.choice([None, None, 3, 17, 18, 256, 10_000, 10**6])

    value = rng.choice(
        [
            *(up_to(length(), each) for each in (str, str, list[str], list[model(a=bool)], dict[str, int])),
            *(int, bool, float, date, datetime, int | str, model(a=str), Literal["a" * 70], Literal["a" * 71]),
        ]
    )
    field = rng.choice([fixed(value), (fixed(value) | None, None)])
    for _ in range(rng.randrange(3)):
        if rng.random() < 0.3:
            field = (model(a=field) | None, None)
        fields = {f"f{number}": field for number in range(rng.choice([1, 1, 6]))}
        field = rng.choice([ports(length(), **fields), up_to(length(), dict[str, model(**fields)])])
    return kind_with(a=field)


def test_we_refuse_only_what_the_server_would(kube, monkeypatch):
    def ask_the_server(kind):
        with monkeypatch.context() as patch:
            patch.setattr(transitions, "_check_cost", lambda *_: None)
            crd = build_crd(kind)
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        kube._cluster.call(kube._cluster.api.request("POST", path, params={"dryRun": "All"}, body=crd))

    def is_refused(attempt, kind, words):
        try:
            attempt(kind)
        except (ApiError, UsageError) as error:
            if words not in str(error):
                raise
            return True
        return False

    rng = random.Random(22)
    edges = [
        *(ports(most, host=fixed(str)) for most in (31, 32)),
        *(ports(host=fixed(up_to(length, str))) for length in (17, 18)),
    ]
    kinds = [kind_with(a=each) for each in edges] + [random_kind(rng) for _ in range(50)]
    theirs = [is_refused(ask_the_server, kind, "exceeds budget") for kind in kinds]
    ours = [is_refused(build_crd, kind, "could cost more") for kind in kinds]
    assert ours[:4] == theirs[:4] == [False, True, False, True]
    assert any(ours[4:]) and all(server for server, we in zip(theirs, ours, strict=True) if we)
