"""How many of the planted bugs the check finds from one example, with its defaults."""

from typing import get_args

import pytest

from ctrlfwk.testing._safety.check import check_safety
from ctrlfwk.testing._safety.plan import Kind
from ctrlfwk.testing._safety.scenario import Scenario
from tests.support.manual import ROOT
from tests.testing import corpus
from tests.testing.corpus import BUGS

QUICK = (
    corpus.IgnoresAField,
    pytest.param(corpus.NeverScalesDown, marks=pytest.mark.soak),
    pytest.param(corpus.UpgradesOnlyWhatIsHealthy, marks=pytest.mark.soak),
    corpus.NamesItsDataAfterItsUid,
    corpus.KeepsAKeyInAnAnnotation,
    corpus.CleansUpByAFixedName,
    corpus.TakesAnErrorForAbsence,
    pytest.param(corpus.WritesAFarewell, marks=pytest.mark.soak),
)


def kinds_found(kube, operator, **options):
    report = check_safety(kube, Scenario(operator, BUGS[operator][1], rbac=True, **options), lambda _: None)
    print(*report.findings, sep="\n\n")
    return [each.kind for each in report.findings]


@pytest.mark.soak
@pytest.mark.parametrize("operator", BUGS)
def test_a_planted_bug_gets_the_finding_that_the_corpus_records(kube, operator):
    assert (kinds_found(kube, operator, explore=20) or [None])[0] == BUGS[operator][0]


@pytest.mark.parametrize("operator", QUICK)
def test_each_oracle_and_each_upheaval_finds_its_bug_by_itself(kube, operator):
    finding = BUGS[operator][0]
    skip = [kind for kind in get_args(Kind) if kind != finding]
    assert kinds_found(kube, operator, skip=skip, explore=int(finding not in get_args(Kind))) == [finding]


def test_the_manual_gives_the_figure():
    found = sum(finding is not None for finding, _ in BUGS.values())
    assert f"finds {found} of the {len(BUGS)}" in " ".join((ROOT / "docs/testing.md").read_text().split())


def test_a_missing_right_is_a_finding(kube):
    class Undeclared(corpus.NeverUpdates):
        owns = ()

    report = check_safety(kube, Scenario(Undeclared, corpus.Fleet(), rbac=True), lambda _: None)
    assert [each.kind for each in report.findings] == ["rbac"] and "configmaps" in report.findings[0].message
