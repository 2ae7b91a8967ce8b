import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlfwk._client.api import parse
from ctrlfwk._client.errors import ApiError


@given(st.text('[]{}"\\x'))
def test_what_lies_beside_a_value_that_is_too_deep_is_kept_whatever_its_strings_hold(text):
    quoted = json.dumps(text)
    body = f'{{"a": {quoted}, "deep": {"[" * 2000}{quoted}{"]" * 2000}, "z": [{quoted}]}}'.encode()
    parsed = parse(body, flattening=True)
    assert (parsed["a"], parsed["z"]) == (text, [text])


@pytest.mark.parametrize("body", [b"", b"<html>", b'{"cut": [1, ', b"[" * 2000, b"[]"])
def test_a_reply_that_is_no_object_is_a_passing_fault(body):
    with pytest.raises(ApiError, match="no JSON object") as raised:
        parse(body, flattening=True)
    assert raised.value._is_transient
