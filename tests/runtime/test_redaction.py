import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from ctrlfwk._runtime.logs.log import describe_error, format_traceback
from ctrlfwk._runtime.logs.redaction import Redactor


def knowing(*values):
    redactor = Redactor()
    data = {str(n): base64.b64encode(v if isinstance(v, bytes) else v.encode()).decode() for n, v in enumerate(values)}
    redactor.learn({"kind": "Secret", "data": data})
    return redactor


FORMS = [str, repr, json.dumps, lambda v: repr(v.encode()), lambda v: base64.b64encode(v.encode()).decode()]


@given(st.text(), st.text(), st.sampled_from([*FORMS, lambda value: quote(value, safe="")]))
def test_a_value_is_masked_in_every_common_form(before, after, form):
    value = f"{before}hunter2{after}"
    cleaned = knowing(value).clean(f"« {form(value)} »")
    assert "hunter2" not in cleaned and form(value) not in cleaned and "***" in cleaned


@pytest.mark.parametrize("form", [*FORMS, quote, quote_plus])
@pytest.mark.parametrize("tail", ["", "\n"])
def test_a_value_is_masked_however_a_url_quotes_it_and_without_its_last_newline(form, tail):
    value = 'a/b+c d"hunter2'
    assert knowing(value + tail).clean(f"<{form(value)}>").strip("<>b'\"") == "***"


@pytest.mark.parametrize(
    ("values", "text", "cleaned"),
    [
        (["ada"], "ada is adamant in Canada, ada.", "*** is adamant in Canada, ***."),
        (["", " \n"], "nothing to  hide", "nothing to  hide"),
        (["abcdefgh", "efghijkl"], "<abcdefghijkl>", "<***>"),
        (["with-a-newline\n"], "got with-a-newline.", "got ***."),
        (["first line of a key\nsecond line of a key"], "bad: second line of a key", "bad: ***"),
        ([b"\xff\x00binary"], repr(b"\xff\x00binary"), "b'***'"),
        (["0123456789" * 50], f"bad: {'0123456789' * 20}...", "bad: ***..."),
    ],
)
def test_only_the_values_go(values, text, cleaned):
    assert knowing(*values).clean(text) == cleaned


def test_it_learns_from_secrets_alone_and_goes_on_learning():
    redactor = knowing("first-value")
    assert redactor.clean("first-value second-value") == "*** second-value"
    redactor.learn({"kind": "ConfigMap", "stringData": {"key": "second-value"}})
    assert redactor.clean("second-value") == "second-value"
    redactor.learn({"kind": "Secret", "stringData": {"key": "second-value"}, "data": {"bad": "no base64!"}})
    assert redactor.clean("first-value second-value no base64!") == "*** *** ***"


def test_the_largest_secret_is_masked():
    value = base64.encodebytes(bytes(range(251)) * 3000).decode()
    assert knowing(value).clean(f"<{value[:5000]}> and <{value.split()[-2]}>") == "<***> and <***>"


def test_a_validation_error_does_not_quote_its_input():
    value = "head-of-it" + "x" * 100 + "tail-of-it"
    with pytest.raises(ValidationError) as raised:
        TypeAdapter(int).validate_python(value)
    assert "tail-of-it" in str(raised.value)
    for text in (describe_error(raised.value), format_traceback(raised.value), knowing(value).clean(str(raised.value))):
        assert "valid integer" in text and "-of-it" not in text
