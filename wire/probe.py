"""Why Kafka cannot be reached. kafka-python's clients retry in silence, and report every cause as a timeout."""

from contextlib import closing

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


class _HungUpOnLogin(errors.KafkaError):  # type: ignore[misc]
    """Kafka hangs up right after a refusal, and kafka-python discards an answer that it reads with the hang-up."""


def probe(connection: Connection) -> None:
    """Return as soon as one of the brokers completes TLS and the login. Otherwise raise the cause."""
    failures = []
    for address in connection.brokers.split(","):
        try:
            try:
                _visit(connection, address)
            except _HungUpOnLogin:  # once may be a broker that is stopping
                _visit(connection, address)
            return
        except errors.KafkaError as error:
            failures.append(_explain(connection, error))
    raise max(failures, key=lambda failure: isinstance(failure, Refused))


def _visit(connection: Connection, address: str) -> None:
    with closing(NetworkSelector()) as network:
        options = connection.client_options() | {"bootstrap_servers": address}
        with closing(KafkaConnectionManager(network, **options)) as manager:
            network.run(_greet, manager)


async def _greet(manager: KafkaConnectionManager) -> None:
    node, timeout = manager.cluster.bootstrap_brokers()[0].node_id, TIMEOUT_SECONDS * 1000
    link = manager.get_connection(node, timeout_ms=timeout, refresh_metadata_on_err=False)
    try:
        await manager.wait_for(link.init_future, timeout)
    except errors.KafkaConnectionError:
        if link.sasl_enabled and link.broker_version_data:
            raise _HungUpOnLogin from None
        raise
    # A port that wants a login hangs up only at the first real request.
    await manager.wait_for(link.send_request(MetadataRequest(topics=[])), timeout)


def _explain(connection: Connection, error: errors.KafkaError) -> ServiceError:
    where, text = f"Kafka at {connection.brokers}", str(error)
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return Refused(f"{where} refused the login of {connection.username!r}: wrong username or password")
    if isinstance(error, _HungUpOnLogin):
        cause = f"wrong username or password, or no {connection.mechanism} on this port"
        return Refused(f"{where} refused the login of {connection.username!r}: {cause}")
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
    hint = "is it a TLS port" if "Handshake" in text else "does it want TLS, a client certificate or a login"
    return ServiceError(f"cannot reach {where}: {text.removeprefix('KafkaConnectionError: ')} ({hint}?)")
