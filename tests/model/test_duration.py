from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from ctrlfwk import ApiError, CustomResource, Duration, Model


class LeaseTermSpec(Model):
    term: Duration = timedelta(days=30, seconds=1.5)


class LeaseTerm(CustomResource, group="duration.test.ctrlfwk.com", version="v1"):
    spec: LeaseTermSpec = LeaseTermSpec()


@given(st.timedeltas(timedelta(days=-(10**6)), timedelta(days=10**6)))
def test_every_duration_comes_back_from_the_wire(term):
    assert LeaseTermSpec.from_wire(LeaseTermSpec(term=term).to_wire()).term == term


def test_the_server_takes_gos_form_and_fills_in_the_default_in_it(kube):
    kube.install(LeaseTerm)
    [raw] = kube.apply_yaml(
        "{apiVersion: duration.test.ctrlfwk.com/v1, kind: LeaseTerm, metadata: {name: a}, spec: {}}"
    )
    assert raw.get("spec", "term") == "720h1.5s"
    stored = kube.get(LeaseTerm, "a")
    for text, seconds in {"0": 0, "90m": 5400, "1h0m0s": 3600, "1.5h": 5400, "-2s": -2, "1ms500µs": 0.0015}.items():
        assert kube.patch(stored, {"spec": {"term": text}}).spec.term == timedelta(seconds=seconds)
    for text in ("", "5", "7d", "PT5M", "1h 30m"):
        with pytest.raises(ApiError, match=r"spec\.term"):
            kube.patch(stored, {"spec": {"term": text}})
        with pytest.raises(ValidationError, match="use a form like 90s or 1h30m"):
            LeaseTermSpec.from_wire({"term": text})


def test_one_that_python_cannot_hold_is_invalid_and_no_crash():
    with pytest.raises(ValidationError, match="use a shorter duration"):
        LeaseTermSpec.from_wire({"term": "9" * 40 + "h"})
