"""Why Kafka cannot be reached. kafka-python's clients retry in silence, and report every cause as a timeout."""

from kafka import errors
from kafka.net import KafkaConnectionManager, NetworkSelector
from kafka.protocol.metadata import MetadataRequest

from wire.connection import Connection
from wire.errors import ServiceError

TIMEOUT_SECONDS = 5


class Refused(ServiceError):
    """The broker is there, but it and the client do not accept each other. Waiting is unlikely to help."""


class NoAnswer(ServiceError):
    """The broker may be away, or the network only slow."""


def probe(connection: Connection) -> None:
    """Return as soon as one of the brokers completes TLS and the login. Otherwise raise the cause."""
    network = NetworkSelector()
    manager = KafkaConnectionManager(network, **connection.client_options())
    failures = []
    try:
        for broker in manager.cluster.bootstrap_brokers():
            try:
                network.run(_open, manager, broker.node_id)
                return
            except errors.KafkaError as error:
                failures.append(_explain(connection, error))
    finally:
        manager.close()
        network.close()
    raise max(failures, key=lambda failure: isinstance(failure, Refused))


async def _open(manager: KafkaConnectionManager, node: str) -> None:
    link = manager.get_connection(node, timeout_ms=TIMEOUT_SECONDS * 1000, refresh_metadata_on_err=False)
    await manager.wait_for(link.init_future, TIMEOUT_SECONDS * 1000)
    # A port that wants a login hangs up only at the first real request.
    await manager.wait_for(link.send_request(MetadataRequest(topics=[])), TIMEOUT_SECONDS * 1000)


def _explain(connection: Connection, error: errors.KafkaError) -> ServiceError:
    where, text = f"Kafka at {connection.brokers}", str(error)
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return Refused(f"{where} refused the login of {connection.username!r}: wrong username or password")
    if isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
        return Refused(f"{where} does not take {connection.mechanism} logins on this port")
    if "CERTIFICATE_VERIFY_FAILED" in text:
        cause = text.partition("certificate verify failed: ")[2].partition(" (_ssl")[0].rstrip(".")
        return Refused(f"{where} has a certificate that cannot be trusted: {cause}; check ca_file")
    if "ALERT" in text and ("CERTIFICATE" in text or "UNKNOWN_CA" in text):
        return Refused(f"{where} wants a client certificate that it trusts; check cert_file")
    if isinstance(error, errors.InvalidReceiveError):
        return Refused(f"{where} does not answer as Kafka does; if that port needs TLS, set tls or ca_file")
    if "ECONNREFUSED" in text:
        return ServiceError(f"cannot reach {where}: connection refused")
    if "DNS" in text:
        return ServiceError(f"cannot reach {where}: the host name is not known")
    if isinstance(error, errors.KafkaTimeoutError):
        return NoAnswer(f"cannot reach {where}: no answer in {TIMEOUT_SECONDS} s")
    hint = "is it a TLS port" if "Handshake" in text else "is it stopping, or does it want a login"
    return ServiceError(f"cannot reach {where}: {text.removeprefix('KafkaConnectionError: ')} ({hint}?)")
