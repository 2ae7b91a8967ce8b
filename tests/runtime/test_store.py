import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlfwk._model.identity import ObjectKey
from ctrlfwk._model.wire import shared
from ctrlfwk._runtime.cache.store import Entry, Store

KEY = ObjectKey("it", "here")


def entry(version, uid="a"):
    return Entry(version, uid, (f"tag-{version}",))


def history_of(deletions):
    """One name's life on the server. At version n it was `history[n]`: a UID, or `None` while absent."""
    history = [None]
    for deletes in deletions:
        history.append(None if deletes and history[-1] else history[-1] or f"uid-{len(history)}")
    return history


@settings(max_examples=400)
@given(
    st.lists(st.booleans(), min_size=1, max_size=8).map(history_of),
    st.lists(st.tuples(st.sampled_from(["event", "reply", "bookmark", "list"]), st.integers(0, 8)), max_size=20),
)
def test_no_interleaving_of_events_replies_and_lists_goes_back_in_time(history, moves):
    store, watched, newest, last = Store(), 0, 0, len(history) - 1

    def show(version):
        store.observe(KEY, history[version] and entry(version, history[version]), version)

    for move, number in [*moves, *[("event", 0)] * last]:
        version = min(number, last)
        if move == "event" and watched < last:
            show(watched := watched + 1)
            store.version = watched
        elif move == "bookmark":
            store.catch_up(watched)
        elif move == "list":  # It is consistent, so at least as new as all that was learnt before it.
            before, watched = store.overlay(), max(version, newest, watched)
            show(watched)
            store.catch_up(watched, before)
        elif move == "reply" and history[version]:
            store.learn(KEY, entry(version, history[version]))
            assert (store.get(KEY) or entry(last)).version >= version  # It reads its own writes.
        elif move == "reply" and version:
            store.learn_gone(KEY, history[version - 1])

        # The earliest moment, not before the last one shown, at which the server was as the store now says.
        held = store.get(KEY)
        moments = [held.version] if held else [n for n, uid in enumerate(history) if uid is None]
        moments = [moment for moment in moments if moment >= max(newest, watched)]
        assert moments, "it went back in time"
        newest = moments[0]
        assert [n for n in range(last + 1) if store.tagged(f"tag-{n}")] == ([held.version] if held else [])
    assert newest == last and not store.overlay()


def test_a_deletion_that_the_watch_never_shows_does_not_hide_the_next_object_of_that_name():
    store = Store()
    store.learn(KEY, entry(5))
    store.learn_gone(KEY, "a")
    store.observe(KEY, entry(9, "b"), 9)
    assert store.get(KEY).uid == "b"


def test_nothing_is_kept_of_a_deletion_that_the_watch_has_passed():
    store = Store()
    store.learn(KEY, entry(5))
    store.learn_gone(KEY, "a")
    store.catch_up(7)
    assert store.overlay() == []


def test_a_body_outlives_the_echo_of_its_version_and_no_later_one():
    store = Store()
    store.learn(KEY, Entry(5, "a", body=b"five"))
    store.observe(KEY, entry(5), 5)
    assert store.get(KEY).body == b"five"
    store.observe(KEY, entry(6), 6)
    assert store.get(KEY).body is None


def test_a_list_from_a_restored_cluster_outranks_higher_versions():
    store = Store()
    store.learn(KEY, entry(900))
    before = store.overlay()
    store.observe(KEY, entry(3), 3)
    store.catch_up(4, before)
    assert store.get(KEY).version == 3


def test_a_tag_is_freed_with_its_last_holder():
    """Each owner has a tag, so one that stayed would be a leak wherever owners come and go."""
    tag = shared(f"owner={id(KEY)}")
    assert sys.getrefcount(tag) < 10
