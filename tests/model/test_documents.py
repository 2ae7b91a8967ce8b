import codecs
import itertools
import json
import os
import random
import subprocess

import pytest
import yaml

from ctrlfwk._model.documents import parser
from ctrlfwk._model.documents.parser import MAX_DEPTH
from ctrlfwk._model.documents.reader import MAX_BYTES, read_documents
from ctrlfwk._model.errors import UsageError
from ctrlfwk.testing._clusters.embedded.binaries import find_binaries

HEAD = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n"
OBJECT = '{"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "v": %s}'


@pytest.fixture(params=["libyaml", "python"])
def either_parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(yaml, "__with_libyaml__", False)


def read(text):
    return read_documents(text if isinstance(text, bytes) else text.encode(), "release.yaml")


def refusal(text):
    with pytest.raises(UsageError) as caught:
        read(text)
    assert caught.value.__context__ is None
    return str(caught.value)


@pytest.fixture
def kubectl(tmp_path):
    """The objects that kubectl reads from a file, or None if it refuses. It talks to no server."""

    def run(text):
        path = tmp_path / "release.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        command = [find_binaries() / "kubectl", "label", "--local", "-f", path, "absent-", "-o", "json"]
        done = subprocess.run(command, env={"KUBECONFIG": os.devnull, "HOME": str(tmp_path)}, capture_output=True)
        if done.returncode:
            assert b"release.yaml" in done.stderr, done.stderr
            return None
        # Go prints a large whole float with no point.
        decoder = json.JSONDecoder(parse_int=lambda s: int(s) if -(2**63) <= int(s) < 2**63 else float(s))
        objects, rest = [], done.stdout.decode()
        while rest := rest.lstrip():
            obj, end = decoder.raw_decode(rest)
            if not obj["metadata"].get("labels"):
                obj["metadata"].pop("labels", None)
            objects.append(obj)
            rest = rest[end:]
        return objects

    return run


def exactly(value):
    """Python's == takes 1, 1.0 and True for the same."""
    return json.dumps(value, sort_keys=True)


WORDS = ["y", "n", "yes", "no", "on", "off", "true", "false"]
LOOKALIKES = """
    0 -0 +1 007 0644 08 0o17 0O17 -0o17 0o8 0x1F 0X_1f -0x1f 0b11 -0b11 0b-1 0b+1 0B-1 0b2 1_000 1__ _1 1e3 1E+3
    1e-7 1.e3 1e 1.0 1.10 1. .5 -.5 +.5 ._5 .5_0 .5e1_0 1_0.5 -0.0 1e20 1e21 1e40 1e999 .1e999 1e-999 0x1p3 1:30
    190:20:30.15 2001-01-01 2001-12-14T21:59:43.10-05:00 2001-1-1 = 1.2.3 10.0.0.1 500m 1Gi 1,000 inf nan .iNf -.nan
    9223372036854775807 -9223372036854775808 -9223372036854775809 +9223372036854775808 18446744073709551616
    0x10000000000000000 1234567890123456789.0 123456789.0 0.1234567891 100000.0 1000000.0 0.0001 0.00001 nULL é ١٢
    'yes' "1" '' "\\x41\\u00e9\\U0001F600\\N\\_\\e\\0" 'it''s'"""
SCALARS = [
    *("".join(cased) for word in WORDS for cased in itertools.product(*zip(word, word.upper(), strict=True))),
    *LOOKALIKES.split(),
    *("!!str 1", '!!int "0x10"', "!!float 1", "!!float 1e7", "!!bool 'y'", "! 1", "!custom 1", "!!map a"),
    *("!!binary aGk=", "!!binary /+KCQQ==", "!!timestamp 2001-01-01", "2001-01-01 10:00:00", "0" * 30 + "17"),
]
ONLY_VALUES = [
    "",
    "~",
    "null",
    "Null",
    "NULL",
    "!!null ''",
    "<<",
    "9223372036854775808",
    "0xFFFFFFFFFFFFFFFF",
    "9" * 5000,
]
ONLY_KEYS = [".inf", "-.Inf", "+.INF", ".NaN", ".nan", "'<<'"]


def generated_scalars():
    generator = random.Random(1)
    for _ in range(3000):
        yield generator.choice("0001789+.") + "".join(
            generator.choices("0011789__..+-eExobf", k=generator.randrange(6))
        )
    for _ in range(1000):
        yield repr(generator.uniform(-10, 10) * 10 ** generator.randrange(-45, 45))


def test_scalars_and_keys_are_read_as_kubectl_reads_them(kubectl, either_parser):
    scalars = [*SCALARS, *generated_scalars()]
    entries = [f"v: {scalar}" for scalar in scalars + ONLY_VALUES] + [f"{key}: v" for key in scalars + ONLY_KEYS]
    text = HEAD + "all:\n" + "".join(f"- {entry}\n" for entry in entries)
    pairs = zip(entries, read(text)[0].object["all"], kubectl(text)[0]["all"], strict=True)
    assert [(entry, ours, theirs) for entry, ours, theirs in pairs if exactly(ours) != exactly(theirs)] == []


FILES = {
    "empty documents": f"# note\n---\n---\n{HEAD}--- # note\nnull\n---#note\n{HEAD}...\n---\n",
    "duplicate keys": HEAD + "v: {a: {x: 1}, a: {z: 2}, yes: 1, on: 2}\n",
    "merges": HEAD + "b: &b {a: 2, b: 2}\nv: {a: 1, <<: [*b, {b: 3, c: 3, d: 3}], c: 4}\nw: {!!merge <<: *b, '<<': 1}",
    "anchors": HEAD + "v: [&a 1.0, *a, &a [x], *a, &k on, {*k : 1}, {&f 1e7 : *f}]\n",
    "tagged collections": HEAD + "v: !!set {a, b}\nw: !!omap [a: 1]\nx: !custom {a: 1}\n",
    "block scalars": HEAD + "a: |+\n  x\n\nb: >-\n  x\n  z\n\n  ---\nc: !!binary |\n  aG\n  k=\nd: |\n  no newline",
    "unicode breaks": HEAD + 'a: "x\u0085z"\nb: |\n  x\u2028  z\nc: 😀\u00a0\n',
    "crlf": f"{HEAD}v: |\n  a\n  b\n---\n{HEAD}".replace("\n", "\r\n"),
    "byte order marks": f"\ufeff{HEAD}---\n\ufeff{HEAD}v: é\n",
    "utf-16-le": codecs.BOM_UTF16_LE + f"{HEAD}---\n{HEAD}v: é😀\n".encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + f"{HEAD}---\n{HEAD}v: é😀\n".encode("utf-16-be"),
    "lists": f"apiVersion: v1\nkind: List\nitems:\n- {OBJECT % 1}\n- {OBJECT % 2}\n---\n"
    "apiVersion: a/v1\nkind: ThingList\nitems: [{metadata: {name: b}}]\n---\napiVersion: v1\nkind: List\nitems:\n",
    "a kind that ends in List": HEAD.replace("Thing", "AllowList"),
    "json": OBJECT % '[1.0, 1e3, 0.5, 99999999999999999999, "\\ud83d\\ude00 \\ud83d \\\\ud83d \\/ \u0085\x7f", "}["]',
    "an anchor defined again inside itself": HEAD + "v: &a [&a x, *a]\nw: *a\n",
    "a json stream": f"\ufeff {OBJECT % 1}{OBJECT % 2}\n\t{OBJECT % 3}\n",
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_kubectl_reads_it(kubectl, monkeypatch, name):
    expected = exactly(kubectl(FILES[name]))
    assert exactly([document.object for document in read(FILES[name])]) == expected
    monkeypatch.setattr(yaml, "__with_libyaml__", False)
    assert exactly([document.object for document in read(FILES[name])]) == expected


@pytest.mark.parametrize(
    "rest",
    [
        "v: .inf",
        "~: 1",
        "9223372036854775808: 1",
        "v: {[a]: 1}",
        "v: !!int a",
        "v: !!binary a",
        "<<: 1",
        'v: "\\ud83d"',
        "v: &a [*a]",
        f"v: &a 1\n---\n{HEAD}v: *a",
    ],
)
def test_what_kubectl_refuses_is_refused(kubectl, rest):
    assert kubectl(HEAD + rest) is None
    assert refusal(HEAD + rest).startswith(f"release.yaml:{4 + rest.count(chr(10))}: ")


def test_each_object_knows_its_line(either_parser):
    text = f"# note\n{HEAD}---\n\napiVersion: v1\nkind: List\nitems:\n- {OBJECT % 1}\n\n- {OBJECT % 2}\n"
    assert [(each.source, each.line) for each in read(text)] == [("release.yaml", line) for line in (2, 10, 12)]
    inner = f'{{"apiVersion": "v1", "kind": "List", "items": [\n{OBJECT % 2},\n\n{OBJECT % 3}]}}'
    text = f'\n{OBJECT % 1}\n{{"apiVersion": "v1", "kind": "List", "items": [\n{inner}]}}\n{OBJECT % 4}'
    assert [(each.object["v"], each.line) for each in read(text)] == [(1, 2), (2, 3), (3, 3), (4, 8)]


@pytest.mark.parametrize("text", ["", "\n", "# note", "---\n---\n", "\ufeff"])
def test_a_file_with_nothing_in_it_has_no_documents(text, either_parser):
    assert read(text) == []


def test_yaml_that_starts_like_json_is_read():
    # kubectl does so too in 1.34, but did not in 1.30.
    text = "{apiVersion: v1, kind: Thing, metadata: {name: a}, v: y,}"
    assert [each.object["v"] for each in read(f"{text}\n---\n{OBJECT % 2}")] == [True, 2]


def test_an_alias_is_a_copy():
    obj = read(HEAD + "a: &a {list: [1]}\nb: *a\nc: {<<: *a}\n")[0].object
    obj["a"]["list"].append(2)
    assert obj["b"] == obj["c"] == {"list": [1]}


def test_a_document_does_not_show_its_object():
    assert "hunter2" not in repr(read(HEAD + "data: hunter2"))


@pytest.mark.parametrize(
    ("text", "line", "hint"),
    [
        (HEAD + "a: hunter2: x\n", 4, "quotes round a value that holds a colon"),
        (HEAD + 'a: "hunter2\nb: 1\nc: 2\n', 4, "Close the quotes"),
        (HEAD + "hunter2\nb: 1\n", 4, "could not find expected"),
        (HEAD + "a:\n\tb: hunter2\n", 5, "Indent with spaces"),
        (HEAD + "a:\n    b: 1\n  c: hunter2\n", 6, "indentation"),
        (HEAD + "a: *hunter2\n", 4, "no anchor"),
        (HEAD + "a: !hunter2!x b\n", 4, "undefined tag handle"),
        (HEAD + "a: !!int hunter2\n", 4, "does not fit its tag"),
        (HEAD + 'a: "hunter2\\ud83d"\n', 4, "itself"),
        (HEAD + "a: {{ hunter2 }}\n", 4, "render the template"),
        (HEAD + "é: é\na: hunter2\x00\n", 5, "control character"),
        (HEAD.encode() + b"a: hunter2\xff\n", 4, "Save the file as UTF-8"),
        (HEAD.encode("utf-16") + b"a", 4, "not valid UTF-16"),
        (HEAD + "...\n" + HEAD, 5, "between documents"),
        ("\n%TAG ! hunter2\n---\n" + HEAD, 2, "%TAG"),
        (HEAD + "---\nhunter2\n", 5, "a single value"),
        ("- hunter2\n", 1, "a list"),
        (HEAD + "---\nkind: hunter2\n", 5, "no apiVersion"),
        ("apiVersion: hunter2\n", 1, "no kind"),
        (HEAD.replace("v1", "a/hunter2/v1"), 1, "apiVersion"),
        (HEAD.replace("name", "generateName"), 1, "no metadata.name"),
        (HEAD.replace("{name: a}", "hunter2"), 1, "no metadata.name"),
        (HEAD.replace("name: a", "name: 123"), 1, "Put quotes"),
        (HEAD.replace("name: a", "name: a, namespace: no"), 1, "metadata.namespace"),
        (HEAD.replace("name: a", "name: a, labels: {hunter2: 1.0}"), 1, "metadata.labels"),
        ("apiVersion: v1\nkind: List\nitems:\n- metadata: {name: hunter2}\n", 4, "no apiVersion"),
        ("apiVersion: v1\nkind: List\nitems: hunter2\n", 1, "not a list"),
        (f'{OBJECT % 1}\n{OBJECT % 2}\n{{"a" "hunter2"}}', 3, "not valid JSON"),
        (OBJECT % '["NaN", 1.5,\n-1e999]', 1, "too large a number"),
        (OBJECT % "\n\n-Infinity", 1, "too large a number"),
        (f"```yaml\n{HEAD}```\n", 1, "Markdown fence"),
        (HEAD.replace(": ", ":\u00a0", 1), 2, "no-break space"),
        (HEAD.replace("kind: ", "kind:\u00a0"), 2, "no-break space"),
        (f"// hunter2\n{HEAD}", 2, "comment"),
    ],
)
def test_a_bad_file_names_its_line_and_never_quotes_it(either_parser, text, line, hint):
    message = refusal(text)
    assert message.startswith(f"release.yaml:{line}: ") and hint in message
    assert "hunter2" not in message


def test_any_damage_gives_objects_or_a_usage_error(either_parser):
    generator = random.Random(2)
    files = [text if isinstance(text, bytes) else text.encode() for text in FILES.values()]
    pieces = [*(bytes([byte]) for byte in b"{}[]:,-?&*!|>'\"%#\\\n\t \xff\x00"), b"<<: ", b"!%ff ", b"\\UFFFFFFFF", b""]
    refused = 0
    for _ in range(1500):
        data = bytearray(generator.choice(files))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            data[at : at + generator.randrange(3)] = generator.choice(pieces)
        try:
            json.dumps([each.object for each in read(bytes(data))], allow_nan=False, ensure_ascii=False).encode()
        except UsageError:
            refused += 1
    assert 0 < refused < 1500


def test_a_file_past_the_size_limit_is_refused():
    assert "limit of 64 MiB" in refusal(bytes(MAX_BYTES + 1))


def test_a_file_with_no_end_is_refused_at_the_size_limit():
    with open("/dev/zero", "rb") as file, pytest.raises(UsageError, match="limit of 64 MiB"):
        read_documents(file, "zero")


@pytest.mark.parametrize(
    "text", [HEAD + "v: [@]", OBJECT % "[@0]", HEAD + "---\n" * 2000], ids=["yaml", "json", "empty"]
)
@pytest.mark.parametrize("value", ["[],", "1,"])
def test_a_file_with_too_many_values_is_refused_before_the_rest_is_parsed(monkeypatch, text, value):
    monkeypatch.setattr(parser, "MAX_VALUES", 1000)
    assert "limit of 1,000 keys and values" in refusal(text.replace("@", value * 2000 + "\n@"))


@pytest.mark.parametrize("form", [HEAD + "v: %s", OBJECT], ids=["yaml", "json"])
def test_nesting_is_read_up_to_the_limit_and_refused_past_it(form):
    assert read(form % ("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)))
    for depth in (MAX_DEPTH, 1_000_000):
        assert "limit of 128 levels" in refusal(form % ("[" * depth + "]" * depth))


@pytest.mark.parametrize(
    ("first", "step", "limit"),
    [
        ("[x]", "[@, @, @, @, @, @, @, @, @]", "32 MiB"),
        ("[]", "[@, @]", "32 MiB"),
        ("{a: 1}", "{<<: [@, @, @]}", "32 MiB"),
        ("x" * 100_000, "[@, @]", "32 MiB"),
        ("[x]", "[@]", "128 levels"),
    ],
    ids=["laughs", "empty lists", "merges", "long text", "depth"],
)
def test_aliases_cannot_get_round_the_limits(first, step, limit):
    steps = "".join(f"a{n + 1}: &a{n + 1} {step.replace('@', f'*a{n}')}\n" for n in range(200))
    assert f"limit of {limit}" in refusal(f"{HEAD}a0: &a0 {first}\n{steps}")


def test_the_alias_limit_holds_for_the_whole_file():
    document = f"{HEAD}a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]\n---\n"
    assert len(read(document)) == 1
    assert "limit of 32 MiB" in refusal(document * 2)
