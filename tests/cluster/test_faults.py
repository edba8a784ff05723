from benchmarks.chaos import disturb


def test_the_store_ends_as_if_nothing_had_been_killed_frozen_or_restarted(broker, start, tmp_path):
    expected, stored = disturb(broker, start, tmp_path, sites=4, kills=3)
    assert len(expected) >= 4 * 5
    assert stored == expected
