import pytest

from sinks.store import Store
from tests.sinks.servers import Postgres, web_server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def any_store(request, tmp_path):
    sqlite = request.param == "sqlite"
    with Store(tmp_path / "any.db" if sqlite else request.getfixturevalue("postgres").new_database()) as store:
        yield store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "floodmark.db") as store:
        yield store


@pytest.fixture
def web():
    with web_server() as server:
        yield server
