import pytest


@pytest.fixture
def text_file(tmp_path):
    """Write some text, and give its path."""

    def write(text, name="table.txt"):
        (path := tmp_path / name).write_text(text)
        return path

    return write
