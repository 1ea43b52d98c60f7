import pytest

from hashfed import HashfedError
from hashfed.runtime.database import Database

MIGRATION = """
from alembic import op
revision, down_revision = {!r}, {!r}
def upgrade():
    for statement in {!r}:
        op.execute(statement)
"""


@pytest.fixture
def migrations(tmp_path):
    folder = tmp_path / "100% migrations"
    folder.mkdir()
    (folder / "0001_a.py").write_text(
        MIGRATION.format("0001", None, ["CREATE TABLE t (a)", "INSERT INTO t VALUES (7)"])
    )
    Database(tmp_path / "x.db", folder).close()
    return folder


def rows(migrations):
    with Database(migrations.parent / "x.db", migrations).reading() as connection:
        return connection.exec_driver_sql("SELECT * FROM t").all()


def test_an_older_file_is_migrated_whole_and_a_newer_one_is_refused(migrations):
    (migrations / "0002_b.py").write_text(MIGRATION.format("0002", "0001", ["ALTER TABLE t ADD b DEFAULT 8"]))
    assert rows(migrations) == [(7, 8)]
    (migrations / "0002_b.py").unlink()
    with pytest.raises(HashfedError, match="newer hashfed"):
        rows(migrations)


def test_a_migration_that_fails_changes_nothing(migrations):
    (migrations / "0002_b.py").write_text(
        MIGRATION.format("0002", "0001", ["ALTER TABLE t ADD b", "NONSENSE"])
    )
    with pytest.raises(Exception, match="NONSENSE"):
        rows(migrations)
    (migrations / "0002_b.py").unlink()
    assert rows(migrations) == [(7,)]
