"""Signing, and where the settings and secrets come from."""

import hashlib
import hmac
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from floodmark.settings import connect
from tests.support import floodmark
from wire.errors import InputError
from wire.signing import HEADER, check_key, derive_key, sign, verify

SECRET, OTHER = SecretStr("a" * 32), SecretStr("b" * 32)
PASSWORD = "correct horse"
names = st.text(min_size=1).filter(str.isprintable)


@given(names, names, st.binary())
def test_a_key_signs_for_its_own_site_alone(site, other_site, message):
    key = derive_key(SECRET, site)
    headers = [("trace", b"1"), sign(key, message)]
    check_key(key, site)
    verify(SECRET, site, message, headers)
    wrong = [(OTHER, site, message, headers), (SECRET, site, message + b" ", headers), (SECRET, site, message, [])]
    if other_site != site:
        wrong.append((SECRET, other_site, message, headers))
        with pytest.raises(InputError, match="not made for"):
            check_key(key, other_site)
    for arguments in wrong:
        with pytest.raises(InputError, match="signature"):
            verify(*arguments)


def test_old_keys_work_while_their_secret_is_listed():
    both = SecretStr(f"{OTHER.get_secret_value()}\r\n{SECRET.get_secret_value()}\n")
    assert derive_key(both, "farm") == derive_key(OTHER, "farm")
    for secret in (SECRET, OTHER):
        verify(both, "farm", b"{}", [sign(derive_key(secret, "farm"), b"{}")])


def test_another_client_can_sign_with_a_key_from_the_commands(tmp_path):
    (path := tmp_path / "secret").write_text(floodmark("keys", "secret").stdout)
    environment = os.environ | {"FLOODMARK_KAFKA_SIGNING_SECRET_FILE": str(path)}
    key = floodmark("keys", "site", "farm", env=environment).stdout.strip()
    signature = hmac.new(key.encode(), b"{}", hashlib.sha256).hexdigest()
    verify(SecretStr(path.read_text()), "farm", b"{}", [(HEADER, signature.encode())])
    assert "keys secret" in floodmark("keys", "site", "farm", status=2).stderr


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(table):
        (tmp_path / "settings.toml").write_text(f"[kafka]\n{table}")
        return connect("kafka.example:9093")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLOODMARK_CONFIG", "settings.toml")
    return configure


def test_a_login_turns_tls_on_and_is_never_shown(configure, tmp_path):
    (tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    connection = configure('username = "farm"\npassword-file = "password"')
    options = connection.client_options()
    assert (options["security_protocol"], options["sasl_plain_password"]) == ("SASL_SSL", PASSWORD)
    assert options["ssl_context"].check_hostname
    assert PASSWORD not in f"{connection} {connection!r} {connection.model_dump_json()}"


def test_the_environment_beats_the_file(configure, monkeypatch):
    monkeypatch.setenv("FLOODMARK_KAFKA_PASSWORD", PASSWORD)
    connection = configure('username = "farm"\npassword_file = "missing"')
    assert connection.password.get_secret_value() == PASSWORD


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (f'pasword = "{PASSWORD}"', "pasword: unknown setting"),
        (f'password = "{PASSWORD}"', "both username and password"),
        (f'username = "a"\npassword = ["{PASSWORD}"]', "password: Input should be a valid string"),
        (f'username = "a"\npassword = "{PASSWORD}"\npassword_file = "x"', "not both"),
        (f'signing_secret = "{PASSWORD}"', "at least 32 characters"),
        ('signing_secret = ""', "at least 32 characters"),
        ('signing_secret_file = "/dev/null"', "the secret is empty"),
        ('site_key_file = "missing"', "missing: cannot read the secret"),
        ('ca_file = "settings.toml"', "cannot read PEM"),
        ('cert_file = "missing"', "cannot load the client certificate"),
        ('tls = false\nca_file = "ca.pem"', "tls is off"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(configure, table, cause):
    with pytest.raises(InputError, match=cause) as caught:
        configure(table).client_options()
    assert PASSWORD not in str(caught.value)


def test_a_slip_in_the_environment_does_not_turn_signing_off(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "PORT_9092_TCP"):
        monkeypatch.setenv(f"FLOODMARK_KAFKA_{name}", "from a Kubernetes service")
    connect("kafka")
    monkeypatch.setenv("FLOODMARK_KAFKA_SIGNING_SECRET", "")
    with pytest.raises(InputError, match="is empty"):
        connect("kafka")
    monkeypatch.delenv("FLOODMARK_KAFKA_SIGNING_SECRET")
    monkeypatch.setenv("FLOODMARK_KAFKA_SIGING_SECRET", "x")
    with pytest.raises(InputError, match="did you mean FLOODMARK_KAFKA_SIGNING_SECRET"):
        connect("kafka")


@pytest.mark.parametrize("brokers", ["", "a:b", "a:99999", "a:1,", "kafka://farm:hunter2@a:9092"])
def test_a_wrong_address_is_refused(brokers):
    with pytest.raises(InputError, match="must be HOST:PORT") as caught:
        connect(brokers)
    assert "hunter2" not in str(caught.value)
