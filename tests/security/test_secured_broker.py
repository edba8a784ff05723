from contextlib import closing

import pytest
from kafka import TopicPartition
from kafka.errors import AuthorizationError

from producers.run import Run
from producers.uplink import Uplink
from tests.kafka_fixtures import read_topic
from wire import kafka, topics
from wire.connection import Connection
from wire.errors import ServiceError


@pytest.fixture(scope="module", autouse=True)
def _topics(secured):
    kafka.ensure_topics(Connection(brokers=secured.scram, **secured.login("worker")), 2)


def send(site, brokers, **settings):
    with Uplink(Connection(brokers=brokers, **settings)) as uplink:
        uplink.send(Run(site, "test", live=False).finish())


def senders(secured):
    return {message.key.decode() for message in read_topic(secured.admin, topics.RECORDS)}


def test_a_site_writes_with_a_password(secured):
    send("by password", secured.scram, **secured.login("farm"))
    assert "by password" in senders(secured)


def test_a_site_writes_with_a_certificate(secured):
    files = {
        name: secured.folder / file
        for name, file in [("ca_file", "ca.pem"), ("cert_file", "farm.crt"), ("key_file", "farm.key")]
    }
    send("by certificate", secured.certificates, **files, key_password="sesame")
    assert "by certificate" in senders(secured)


def test_each_refusal_names_its_cause(secured):
    login, folder = secured.login("farm"), secured.folder
    trust = {"ca_file": login["ca_file"]}
    cases = [
        (secured.scram, login | {"password": "hunter2"}, "refused the login of 'farm': wrong username or password"),
        (secured.scram, login | {"mechanism": "SCRAM-SHA-256"}, "does not take SCRAM-SHA-256 logins"),
        (secured.scram, login | {"ca_file": folder / "other-ca.pem"}, "certificate that cannot be trusted"),
        (secured.scram.replace("127.0.0.1", "localhost"), login, "not valid for 'localhost'"),
        (secured.scram, secured.login("sink"), "does not let this client write"),
        (secured.certificates, login, "client certificate"),
        (secured.certificates, trust | {"cert_file": folder / "other.pem"}, "client certificate"),
        (secured.scram, trust, "want a login"),
        (secured.scram, {}, "needs TLS"),
        (secured.admin, login, "is it a TLS port"),
    ]
    for brokers, settings, cause in cases:
        with pytest.raises(ServiceError, match=cause) as caught:
            send("refused", brokers, patience_seconds=2, **settings)
        assert settings.get("password", "hunter2") not in str(caught.value)
    assert "refused" not in senders(secured)


def test_a_site_can_do_nothing_but_write_records(secured):
    site = Connection(brokers=secured.scram, **secured.login("farm"))
    for topic in (topics.CONTROL, topics.ALERTS, topics.VERDICTS, topics.STATUS, topics.CHECKPOINTS, topics.REJECTS):
        with pytest.raises(ServiceError, match="Authorization"):
            kafka.publish(site, topic, "farm", b"{}")
    with closing(kafka.consumer(site)) as consumer, pytest.raises(AuthorizationError):
        consumer.assign([TopicPartition(topics.RECORDS, 0)])
        consumer.poll(10_000)
    with pytest.raises(ServiceError, match="Authorization"), kafka.admin(site) as admin:
        admin.delete_topics([topics.RECORDS])
