from benchmarks import storage
from sinks.store import Store


def test_the_page_benchmark_runs_on_a_small_store(tmp_path):
    with Store(tmp_path / "s.db") as store:
        storage.fill(store, incidents=500, sites=20)
        assert len(storage.time_pages(store, 500, repeats=1)) == len(storage.PAGES)
