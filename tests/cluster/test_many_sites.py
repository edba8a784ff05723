from contextlib import closing

from benchmarks.cluster import Worker
from benchmarks.live_sites import Sites
from tests.cluster.fleet import wait_until_scored
from tests.kafka_fixtures import connect
from wire import kafka

COUNT = 200
MEMORY = "process_resident_memory_bytes"


def test_live_sites_take_about_a_megabyte_each_and_move_to_a_second_worker(brokers, start):
    first = Worker(start, brokers)

    def memory_with(count):
        with closing(kafka.producer(connect(brokers))) as producer:
            sites = Sites(producer, count)
            for second in range(0, 120, 30):
                sites.send(second, second + 30)
        wait_until_scored(brokers)
        return first.wait_for(lambda reading: reading["floodmark_sites"] == count, timeout=60)[MEMORY]

    half, whole = memory_with(COUNT // 2), memory_with(COUNT)  # the first half also pays for the worker's buffers
    assert whole - half < COUNT // 2 * 1_200_000

    second = Worker(start, brokers)
    shared = second.wait_for(lambda reading: reading["floodmark_partitions"] == 2, timeout=120)
    kept = first.wait_for(lambda reading: reading["floodmark_partitions"] == 2, timeout=120)
    assert kept["floodmark_sites"] + shared["floodmark_sites"] == COUNT
    first.process.stop()
    second.wait_for(lambda reading: reading["floodmark_sites"] == COUNT, timeout=120)
    assert second.metrics()["floodmark_records_total"] == 0, "a handover repeats no work"
