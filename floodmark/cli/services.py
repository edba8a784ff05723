"""`worker` and `broker`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Partitions = Annotated[
    int,
    typer.Option("--partitions", min=1, max=4096, metavar="N", help="For new topics: the most workers that can share."),
]
Metrics = Annotated[
    str | None,
    typer.Option("--metrics", metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here."),
]


@app.command()
def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 9092,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep topics here. Default: until it stops.")] = None,
    partitions: Partitions = 12,
) -> None:
    """Run a single-node Apache Kafka on loopback, for trials and tests. Prints its address once it is ready."""
    from floodmark.broker import Broker
    from floodmark.service import Service
    from wire.connection import Connection
    from wire.kafka import ensure_topics

    with Service("broker") as service, Broker(port, data) as kafka:
        ensure_topics(Connection(brokers=kafka.address), partitions)
        print(kafka.address, flush=True)
        while not service.stop.wait(0.5):
            if not kafka.alive:
                raise kafka.failure("stopped")
