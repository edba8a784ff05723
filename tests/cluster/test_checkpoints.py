import random

import pytest
from kafka.errors import KafkaError

from detector.worker.checkpoints import PARTITION, Bookmark, Checkpoints, Entry
from tests.kafka_fixtures import connect
from wire import kafka, topics

IDS = {topics.RECORDS: "records-1", topics.CONTROL: "control-1"}


@pytest.fixture
def claim(brokers):
    """Each call is a new owner of partition 1: its writer, and what it found."""
    owners = []

    def claim(ids=IDS):
        owners.append(Checkpoints(connect(brokers), 1, ids))
        return owners[-1], owners[-1].claim()

    yield claim
    for owner in owners:
        owner.close()


def test_a_snapshot_of_any_size_comes_back_as_last_written(claim):
    owner, found = claim()
    assert found == {PARTITION: Entry(Bookmark())}
    for size in (3_500_000, 10, 2_000_000):
        entries = {"dépôt/7": Entry(Bookmark(size, 2, {"3": 9}, 1234, True), random.Random(size).randbytes(size))}
        owner.write(entries, [])
        owner, found = claim()
        assert found["dépôt/7"] == entries["dépôt/7"]


def test_a_replaced_owner_cannot_overwrite_the_new_one(claim):
    old, _ = claim()
    old.write({"home": Entry(Bookmark(1), b"first")}, [])
    new, _ = claim()
    new.write({"home": Entry(Bookmark(9), b"newest")}, [])
    with pytest.raises(KafkaError):
        old.write({"home": Entry(Bookmark(2), b"stale")}, [])
    assert claim()[1]["home"] == Entry(Bookmark(9), b"newest")


def test_a_write_that_was_cut_short_is_not_seen(claim, brokers):
    owner, _ = claim()
    owner.write({"home": Entry(Bookmark(1), b"whole")}, [])
    dying = kafka.producer(connect(brokers), transactional_id=f"{topics.CHECKPOINTS}.1")
    dying.init_transactions()
    dying.begin_transaction()
    dying.send(topics.CHECKPOINTS, b"half", b"home\t0", partition=1).get(30)
    kafka.discard(dying)
    assert claim()[1]["home"] == Entry(Bookmark(1), b"whole")


def test_nothing_is_saved_if_its_alerts_were_refused(claim, brokers):
    owner, _ = claim()
    alerts = kafka.producer(connect(brokers))
    too_large = alerts.send(topics.ALERTS, bytes(1_500_000), b"home")
    with pytest.raises(KafkaError):
        owner.write({"home": Entry(Bookmark(5), b"state")}, [too_large])
    kafka.discard(alerts)
    assert "home" not in claim()[1]


def test_offsets_are_forgotten_with_their_topic_but_state_is_kept(claim):
    owner, _ = claim()
    owner.write({"home": Entry(Bookmark(70, 4, {"0": 3}), b"learned")}, [])
    assert claim(IDS | {topics.RECORDS: "records-2"})[1]["home"] == Entry(Bookmark(0, 4), b"learned")
