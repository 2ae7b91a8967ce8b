import base64
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from ctrlfwk._runtime.logs import fingerprints, redaction
from ctrlfwk._runtime.logs.log import describe_error, format_traceback
from ctrlfwk._runtime.logs.redaction import ANYONE, Redactor, seen_secrets


def knowing(*values, owner=None):
    redactor = Redactor(owner)
    data = {str(n): base64.b64encode(v if isinstance(v, bytes) else v.encode()).decode() for n, v in enumerate(values)}
    redactor.learn({"kind": "Secret", "data": data})
    return redactor


def remembering(*values):
    """For a later reconcile of the object that has read them."""
    seen_secrets.clear()
    knowing(*values, owner="here/it")
    return Redactor("here/it")


def among_many(*values):
    """With more values than a message has letters, they are looked up in another way."""
    return knowing(*values, *(f"{number}-unrelated" for number in range(100)))


either = pytest.mark.parametrize("knowing", [knowing, remembering, among_many])
FORMS = [str, repr, json.dumps, lambda v: repr(v.encode()), lambda v: base64.b64encode(v.encode()).decode()]


@either
@given(st.text(), st.text(), st.sampled_from([*FORMS, lambda value: quote(value, safe="")]))
def test_a_value_is_masked_in_every_common_form(knowing, before, after, form):
    value = f"{before}hunter2{after}"
    cleaned = knowing(value).clean(f"« {form(value)} »")
    assert "hunter2" not in cleaned and form(value) not in cleaned and "***" in cleaned


@either
@pytest.mark.parametrize("form", [*FORMS, quote, quote_plus])
@pytest.mark.parametrize("tail", ["", "\n"])
def test_a_value_is_masked_however_a_url_quotes_it_and_without_its_last_newline(knowing, form, tail):
    value = 'a/b+c d"hunter2'
    assert knowing(value + tail).clean(f"<{form(value)}>").strip("<>b'\"") == "***"


@either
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
def test_only_the_values_go(knowing, values, text, cleaned):
    assert knowing(*values).clean(text) == cleaned


def test_it_learns_from_secrets_alone_and_goes_on_learning():
    redactor = knowing("first-value")
    assert redactor.clean("first-value second-value") == "*** second-value"
    redactor.learn({"kind": "ConfigMap", "stringData": {"key": "second-value"}})
    assert redactor.clean("second-value") == "second-value"
    redactor.learn({"kind": "Secret", "stringData": {"key": "second-value"}, "data": {"bad": "no base64!"}})
    assert redactor.clean("first-value second-value no base64!") == "*** *** ***"


def test_a_line_for_each_of_many_secrets_costs_work_for_that_line_alone(monkeypatch):
    worked_out, forms, redactor = [], redaction._forms, Redactor()
    monkeypatch.setattr(redaction, "_forms", lambda *args, **more: worked_out.append(args) or forms(*args, **more))
    for number in range(200):
        redactor.learn({"kind": "Secret", "stringData": {"password": f"pass-{number}-word"}})
        assert redactor.clean(f"Secret {number} has pass-{number}-word") == f"Secret {number} has ***"
    assert len(worked_out) <= 2 * 200


def test_the_largest_secret_is_masked():
    value = base64.encodebytes(bytes(range(251)) * 3000).decode()
    assert knowing(value).clean(f"<{value[:5000]}> and <{value.split()[-2]}>") == "<***> and <***>"


@either
@pytest.mark.parametrize("form", [*FORMS, quote, quote_plus])
def test_long_values_that_begin_alike_are_each_masked_whole(knowing, form):
    values = [json.dumps({f"key {n}": "a/b c" for n in range(count)}, indent=1) for count in (20, 300)]
    redactor = knowing(*values)
    assert [redactor.clean(f"<{form(value)}> stays").strip("<b'\"") for value in values] == 2 * [
        "***" + {repr: "'", json.dumps: '"', FORMS[3]: "'"}.get(form, "") + "> stays"
    ]


def test_a_short_value_is_remembered_for_its_own_object_and_a_lifespans_for_all():
    knowing("ada", owner="here/one")
    knowing("bob", owner="")
    cleaned = [Redactor(owner).clean("ada bob") for owner in ("here/one", "here/two", ANYONE, None)]
    assert cleaned == ["*** ***", "ada ***", "*** ***", "ada bob"]


def test_a_right_guess_at_the_next_letter_of_a_remembered_value_looks_like_a_wrong_one():
    known = "postgres://db.example.com/shop?password="
    redactor = remembering(known + "hunter2")
    assert redactor.clean(known + "h") == redactor.clean(known + "x") != known + "x"


@pytest.mark.timeout(20)
def test_a_huge_message_that_repeats_a_value_is_cleaned_in_good_time():
    assert remembering("x" * 100_000).clean("x" * 300_000) == "***"


def test_the_memory_is_bounded_and_keeps_what_is_still_read(monkeypatch):
    monkeypatch.setattr(fingerprints, "_GENERATION_BYTES", 1000)
    knowing("read-only-once", owner="")
    for number in range(200):
        knowing("read-each-time", f"token-{number}", owner="")
    assert Redactor("").clean("read-only-once read-each-time token-160") == "read-only-once *** ***"


def test_a_validation_error_does_not_quote_its_input():
    value = "head-of-it" + "x" * 100 + "tail-of-it"
    with pytest.raises(ValidationError) as raised:
        TypeAdapter(int).validate_python(value)
    assert "tail-of-it" in str(raised.value)
    for text in (describe_error(raised.value), format_traceback(raised.value), knowing(value).clean(str(raised.value))):
        assert "valid integer" in text and "-of-it" not in text
