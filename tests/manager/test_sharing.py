from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlfwk._manager.election.sharing import shard_of, share

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
holders = st.lists(st.sampled_from(["", "gone", *"abcde"]), min_size=1, max_size=16)
members = st.lists(st.sampled_from("abcde"), min_size=1, unique=True)


@quick
@given(holders, members)
def test_every_shard_goes_to_a_member_and_shares_differ_by_at_most_one(holders, members):
    plan = share(holders, members)
    counts = [plan.count(member) for member in members]
    assert sum(counts) == len(holders)
    assert max(counts) - min(counts) <= 1
    assert share(holders, members[::-1]) == plan


@quick
@given(holders, members)
def test_no_shard_moves_without_need(holders, members):
    least, spare = divmod(len(holders), len(members))
    counts = [holders.count(member) for member in members]
    most_that_can_stay = sum(min(count, least) for count in counts) + min(spare, sum(n > least for n in counts))
    assert sum(old == new for old, new in zip(holders, share(holders, members), strict=True)) == most_that_can_stay


@quick
@given(holders, members, st.data())
def test_the_plan_stays_the_same_while_it_is_carried_out(holders, members, data):
    plan = share(holders, members)
    midway = [
        old if old == new else data.draw(st.sampled_from([old, "", new]))
        for old, new in zip(holders, plan, strict=True)
    ]
    assert share(midway, members) == plan


def test_a_scope_keeps_its_shard_for_good():
    # The first 8 bytes of SHA-256, as `printf default | sha256sum` shows them.
    assert shard_of("default", 1000) == 0x37A8EEC1CE19687D % 1000
    assert shard_of("", 7) == 0xE3B0C44298FC1C14 % 7
    assert shard_of("default", 1) == 0


def test_similar_scopes_spread_evenly():
    counts = Counter(shard_of(f"team-{number}", 8) for number in range(8000))
    assert sorted(counts) == list(range(8))
    assert all(900 < count < 1100 for count in counts.values())
