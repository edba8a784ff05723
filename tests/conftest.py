import os
import tempfile

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

pytest_plugins = ["tests.kafka_fixtures"]

# Live producers keep a spool and templates there.
_state = tempfile.TemporaryDirectory(prefix="floodmark-tests-")
os.environ["XDG_STATE_HOME"] = _state.name
