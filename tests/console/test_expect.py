from dataclasses import replace

import pytest

from floodmark import expect
from tests.sinks.made_up import incident
from wire.codec import encode_event
from wire.errors import InputError

FLOOD = incident(ended=True)
LATER = incident("b2", started="2026-01-31T13:00:00.000Z")
ROWS = incident("c3", host=None, started=None, detected=None, vector="anomaly", rows=(1000, 5000))


@pytest.fixture
def differences(tmp_path):
    def compare(text, *incidents, encoding="utf-8", tolerance=5):
        (tmp_path / "expected").write_text(text, encoding=encoding)
        return expect.compare(expect.load(tmp_path / "expected"), incidents, tolerance)

    return compare


def printed(*incidents):
    return "".join(encode_event(each).decode() + "\r\n" for each in incidents)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("incidents", [[], [FLOOD], [FLOOD, LATER, ROWS]])
def test_an_earlier_output_matches_itself_in_any_order(differences, incidents, encoding):
    assert differences(printed(*incidents), *reversed(incidents), encoding=encoding) == []


@pytest.mark.parametrize(
    "text",
    [
        "192.168.1.20 inbound syn_flood",
        "# from the lab\n\nSYN_FLOOD, 192.168.1.20/32  # the camera\n,,,\n",
        '"192.168.1.20";"2026-01-31 12:00:03";"2026-01-31T13:01:00+01:00"',
        '[\n  {"host": "192.168.1.20", "started": "2026-01-31T12:00:00Z", "note": "the camera"}\n]',
    ],
)
def test_a_written_list_names_only_what_matters(differences, text):
    assert differences(text, FLOOD) == []


@pytest.mark.parametrize(
    "change",
    [
        {"host": "192.168.1.21"},
        {"direction": "outbound"},
        {"vector": "ack_flood"},
        {"started": "2026-01-31T12:00:05.001Z"},
        {"detected": "2026-01-31T12:00:09.000Z"},
        {"ended": None},
    ],
)
def test_a_changed_incident_is_one_missing_and_one_unexpected(differences, change):
    missing, unexpected = differences(printed(FLOOD), replace(FLOOD, **change))
    assert missing.startswith("- missing     192.168.1.20 inbound syn_flood started 2026-01-31T12:00:00")
    assert unexpected.startswith("+ unexpected")


def test_tolerances(differences):
    assert differences(printed(incident()), replace(LATER, site="other"), tolerance=3600) == []
    assert differences(printed(ROWS), replace(ROWS, rows=(1050, 5000))) == []
    assert len(differences(printed(ROWS), replace(ROWS, rows=(3000, 5000)))) == 2


def test_each_incident_meets_one_expectation_and_the_best_pairing_is_found(differences):
    assert differences("syn_flood\nsyn_flood 2026-01-31T12:00:00Z", FLOOD, LATER) == []
    assert differences("syn_flood\nsyn_flood", FLOOD) == ["- missing     syn_flood"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("syn_flood\n192.168.1.20 synflood", "line 2: 'synflood' is not a host"),
        ("192.168.1.300", "line 1: .*192.168.1.300"),
        ("10.0.0.1 10.0.0.2", "second host"),
        ('{"hots": "10.0.0.1", "vector": "syn_flood"}', "no field hots"),
        ('{"host": "10.0.0.1"}\n{"host": ', "line 2"),
        ('[{"direction": "up"}]', "inbound or outbound"),
        ('[{"rows": 7}]', "entry 1"),
        ("[{}]", "at least one"),
    ],
)
def test_a_mistake_in_the_list_is_named(differences, text, cause):
    with pytest.raises(InputError, match=cause):
        differences(text)
