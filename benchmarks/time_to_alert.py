"""From a flood's first packet to its alert in a reader of the alerts topic, while 100 live sites are sending.

Each site's slices go the way `capture` sends them: gathered, at the end of their 200 ms, through the uplink.
"""

import argparse
import itertools
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from kafka import TopicPartition

from benchmarks.cluster import cluster
from benchmarks.harness import print_table
from floodmark.demo.simulator import Episode, SimulatedSite
from producers.pace import Gatherer
from producers.run import Run
from producers.uplink import Uplink
from tests.cluster.fleet import DEVICES, FLOODS, START, send
from tests.kafka_fixtures import connect
from wire import kafka, topics
from wire.batch import Chunk
from wire.codec import decode_event
from wire.records import SLICE, join_records
from wire.times import SECOND

LIVE = START + 900 * SECOND  # what comes before is each site's baseline
SECONDS, FLOOD_SECONDS = 50, 2


def flood(number, first_packet):
    """It starts anywhere within a slice."""
    attack = SimulatedSite(
        f"attack-{number}", 1, (), 0, [Episode(1, "flood", FLOODS[number % len(FLOODS)], 0, FLOOD_SECONDS)]
    )
    flows = attack.between(0, FLOOD_SECONDS * SECOND).records.copy()
    flows["start"] = flows["end"] = flows["start"] - flows["start"][0] + first_packet
    return flows


def baseline(site, run):
    yield from run.stamp([site.between(START, LIVE - SECOND)], baseline=True)
    yield from run.stamp([site.between(LIVE - SECOND, LIVE)])


def schedule(site, run, attack):
    """For each slice, the batches that leave the site when it ends."""
    gatherer = Gatherer()
    for start in range(LIVE, LIVE + SECONDS * SECOND, SLICE):
        flooding = attack[slice(*attack["start"].searchsorted((start, start + SLICE)))]
        flows = join_records([site.between(start, start + SLICE).records, flooding])
        chunk = gatherer.add(Chunk(flows, sliced=True, watermark=start + SLICE))
        yield list(run.stamp([chunk])) if chunk else []


def listen(brokers, stop):
    """When each site's first incident arrived."""
    arrivals = {}
    with closing(kafka.consumer(connect(brokers))) as consumer:
        consumer.assign([TopicPartition(topics.ALERTS, n) for n in consumer.partitions_for_topic(topics.ALERTS)])
        while not stop.is_set():
            for message in itertools.chain(*consumer.poll(200).values()):
                if (event := decode_event(message.value)).type == "incident":
                    arrivals.setdefault(event.site, time.monotonic())
    return arrivals


def play(brokers, schedules):
    """In real time. Returns the moment at which traffic time was LIVE."""
    with tempfile.TemporaryDirectory() as spool:
        with Uplink(connect(brokers).model_copy(update={"spool_dir": Path(spool)})) as uplink:
            began = time.monotonic() + 1
            for number, batches in enumerate(zip(*schedules, strict=True), 1):
                time.sleep(max(0, began + number * SLICE / SECOND - time.monotonic()))
                for batch in itertools.chain(*batches):
                    uplink.send(batch)
        time.sleep(2)
    return began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=100)
    names = [f"site-{number}" for number in range(parser.parse_args().sites)]
    sites, runs = [SimulatedSite(n, 1, DEVICES, START) for n in names], [Run(n, "simulator", live=True) for n in names]
    starts = np.random.default_rng(0).uniform(8, SECONDS - FLOOD_SECONDS - 1, len(names))
    attacks = [flood(number, LIVE + int(start * SECOND)) for number, start in enumerate(starts)]
    stop = threading.Event()
    with cluster() as (brokers, start_worker), ThreadPoolExecutor(1) as thread:
        worker = start_worker()
        send(brokers, itertools.chain(*map(baseline, sites, runs)))
        schedules = [list(schedule(*parts)) for parts in zip(sites, runs, attacks, strict=True)]
        worker.wait_for(lambda reading: reading.get("floodmark_training_seconds_count", 0) >= len(names))
        listening = thread.submit(listen, brokers, stop)
        try:
            began = play(brokers, schedules)
        finally:
            stop.set()
        arrivals = listening.result()
    delays = [arrivals[name] - began - start for name, start in zip(names, starts, strict=True) if name in arrivals]
    print_table(
        "Seconds from a flood's first packet to the alerts topic",
        ["Sites, each flooded once", "Floods found", "Fastest", "Median", "99th percentile"],
        [[len(names), len(delays), *np.percentile(delays, (0, 50, 99)).tolist()]],
    )


if __name__ == "__main__":
    main()
