import pytest

from graphrec.io.options import ReadOptions
from graphrec.io.read import Table


@pytest.fixture
def open_text(tmp_path):
    def open_table(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(tmp_path / name, ReadOptions(**options), ["user"])

    return open_table
