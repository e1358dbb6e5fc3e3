import pytest

from tests.controller.stage import Stage
from tests.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres(["fsync=off"]) as server:
        yield server


@pytest.fixture
def url(postgres):
    """An empty PostgreSQL database. Emptying one costs far less than making another."""
    postgres.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres.url()


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The location of an empty store, of each kind in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("url")


@pytest.fixture
def stages(tmp_path):
    """Makes controllers that are not yet started, and stops them afterwards."""
    made = []

    def make(*args, **options):
        made.append(Stage(tmp_path / f"controller{len(made)}", *args, **options))
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture
def stage(stages):
    """A controller on SQLite."""
    return stages().start()


@pytest.fixture
def stored(stages, store):
    """A controller on each kind of store in turn."""
    return stages(store).start()
