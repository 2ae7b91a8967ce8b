import inspect

import pytest

from ctrlfwk.kinds import Namespace, ObjectMeta, Secret
from samples.replicator import ACCEPT_COPIES, REPLICATE_TO, Replicator


def source(to, password="correct-horse", type=None):
    metadata = ObjectMeta(name="registry", annotations={REPLICATE_TO: to} if to is not None else {})
    return Secret(metadata=metadata, string_data={"password": password}, type=type)


def label(kube, name, **labels):
    kube.patch(Namespace(metadata=ObjectMeta(name=name)), {"metadata": {"labels": labels}})


@pytest.fixture
def team(kube):
    """The selector for three namespaces of this test's, of which the last does not accept copies."""
    for accepts in ("", "", None):
        label(kube, kube.new_namespace(), team=kube.namespace, **{ACCEPT_COPIES: accepts})
    return f"team={kube.namespace}"


def copies(kube):
    found = (kube.get(Secret, "registry", namespace=f"{kube.namespace}-{index}") for index in (1, 2, 3))
    return [each and each.text("password") for each in found]


def test_copies_follow_the_data_the_labels_and_the_annotation(kube, team):
    kube.apply(source(team))
    operator = kube.run(Replicator())
    operator.settle()
    assert copies(kube) == ["correct-horse", "correct-horse", None]
    label(kube, f"{kube.namespace}-1", team=None)
    label(kube, f"{kube.namespace}-3", **{ACCEPT_COPIES: ""})
    kube.apply(source(team, "rotated"))
    operator.settle()
    assert copies(kube) == [None, "rotated", "rotated"]
    kube.apply(source(None))
    operator.settle()
    assert copies(kube) == [None, None, None]
    assert kube.namespace not in {call.namespace for call in operator.writes}


def test_a_source_that_is_made_again_with_another_type_and_then_deleted_while_it_is_down(kube, team):
    for wanted, expected in (
        (source(team), "Opaque"),
        (source(team, type="example.com/login"), "example.com/login"),
        (None, None),
    ):
        kube.delete(source(team))
        if wanted:
            kube.apply(wanted)
        operator = kube.run(Replicator())
        operator.settle()
        operator.stop()
        copy = kube.get(Secret, "registry", namespace=f"{kube.namespace}-1")
        assert (copy and copy.type) == expected


def test_a_secret_in_the_way_holds_up_no_other_namespace(kube, team):
    theirs = source(None, "theirs")
    theirs.metadata.namespace = f"{kube.namespace}-1"
    kube.apply(theirs)
    made, operator = kube.apply(source(team)), kube.run(Replicator())
    operator.settle()
    (event,) = kube.events(made)
    assert (event.type, f"{kube.namespace}-1/registry" in event.message) == ("Warning", True)
    assert copies(kube) == ["theirs", "correct-horse", None]
    label(kube, f"{kube.namespace}-2", team=None)
    operator.settle()
    kube.delete(made)
    operator.settle()
    assert copies(kube) == ["theirs", None, None]


def test_a_selector_that_cannot_be_parsed_deletes_nothing(kube, team):
    made, operator = kube.apply(source(team)), kube.run(Replicator())
    operator.settle()
    kube.apply(source("team in web"))
    (event,) = kube.wait_until(lambda: kube.events(made))
    assert (event.type, "Bad label selector" in event.message) == ("Warning", True)
    assert copies(kube) == ["correct-horse", "correct-horse", None]


@pytest.mark.soak
def test_it_is_safe(kube):
    def accepting(trial):
        label(trial, trial.new_namespace(), team=kube.namespace, **{ACCEPT_COPIES: ""})

    team = f"team={kube.namespace}"
    trials = kube.check_safety(Replicator, source(team), source(team, "rotated"), given=[accepting])
    assert "a crash before `delete secrets registry` in the deletion" in trials


def test_the_reconciler_fits_in_35_lines():
    assert len(inspect.getsourcelines(Replicator)[0]) <= 35
