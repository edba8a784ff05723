"""A real broker with a SCRAM over TLS port, a client certificate port, and the example ACLs."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme

from floodmark.broker import Broker, free_port
from floodmark.kafka_jars import KAFKA_VERSION, java_command
from tests.support import ROOT, program

ROLES = {"farm": "site", "worker": "worker", "sink": "sink", "console": "operator"}


@dataclass
class Secured:
    folder: Path
    admin: str  # a plain port, whose anonymous user may do anything
    scram: str
    certificates: str

    def login(self, user):
        return {"ca_file": self.folder / "ca.pem", "username": user, "password": f"password-of-{user}"}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    program("java")
    folder = tmp_path_factory.mktemp("secured")
    _write_certificates(folder)
    scram, certificates = free_port(), free_port()
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "ca.pem"),
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    users = [f"--add-scram=SCRAM-SHA-512=[name={user},password=password-of-{user}]" for user in ROLES]
    listeners = {"SASL_SSL": scram, "SSL": certificates}
    with Broker(listeners=listeners, properties=properties, format_options=users) as broker:
        _apply_acls(folder, broker.address)
        yield Secured(folder, broker.address, f"127.0.0.1:{scram}", f"127.0.0.1:{certificates}")


def _write_certificates(folder):
    authority, stranger = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    stranger.cert_pem.write_to_path(folder / "other-ca.pem")
    stranger.issue_cert("farm.example", common_name="farm").private_key_and_cert_chain_pem.write_to_path(
        folder / "other.pem"
    )
    issued = {
        "broker": authority.issue_cert("127.0.0.1"),
        "farm": authority.issue_cert("farm.example", common_name="farm"),
    }
    for name, certificate in issued.items():
        # Java reads keys only as PKCS #8.
        command = [
            program("openssl"),
            "pkcs8",
            "-topk8",
            *(["-nocrypt"] if name == "broker" else ["-passout", "pass:sesame"]),
        ]
        key = subprocess.run(command, input=certificate.private_key_pem.bytes(), capture_output=True, check=True).stdout
        (folder / f"{name}.key").write_bytes(key)
        (folder / f"{name}.crt").write_bytes(certificate.cert_chain_pems[0].bytes())
        (folder / f"{name}.pem").write_bytes(key + certificate.cert_chain_pems[0].bytes())


def _apply_acls(folder, address):
    """Run the example script, with Kafka's own tool behind it."""
    fetch = ["dependency:copy", f"-Dartifact=org.apache.kafka:kafka-tools:{KAFKA_VERSION}", "-DoutputDirectory=."]
    subprocess.run([program("mvn"), "--batch-mode", "--quiet", *fetch], cwd=folder, check=True)
    java, _, jars = java_command()
    tool = [java, "-XX:TieredStopAtLevel=1", "-cp", f"{jars}:{folder}/*", "org.apache.kafka.tools.AclCommand"]
    (folder / "kafka-acls.sh").write_text(f'#!/bin/sh\nexec {shlex.join(tool)} "$@"\n')
    (folder / "kafka-acls.sh").chmod(0o755)

    def apply(user):
        command = [ROOT / "deploy" / "kafka-acls.sh", ROLES[user], user, "--bootstrap-server", address]
        subprocess.run(command, env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}, check=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(apply, ROLES))
