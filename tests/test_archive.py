import numpy as np
import pytest

from jaxsurr.io import archive

CONTENT = {
    "array": np.arange(6.0).reshape(2, 3),
    "dict": {"$ \n": [1, None, True, "text", -np.inf, np.float32(0.5)], 3: (np.zeros(0, int),)},
}


def test_nested_content_comes_back(tmp_path):
    archive.write_archive(tmp_path / "file", "thing", CONTENT)
    kind, content = archive.read_archive(str(tmp_path / "file"))
    assert kind == "thing"
    np.testing.assert_equal(content, CONTENT)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("item", [object(), np.array([object()])])
def test_a_failed_write_leaves_the_old_file(tmp_path, item):
    archive.write_archive(tmp_path / "file", "old", {})
    with pytest.raises((TypeError, ValueError), match="pickle"):
        archive.write_archive(tmp_path / "file", "new", {"item": item})
    assert archive.read_archive(tmp_path / "file") == ("old", {})
    assert len(list(tmp_path.iterdir())) == 1


def test_damage_is_reported_or_harmless(tmp_path):
    path = tmp_path / "file"
    archive.write_archive(path, "thing", CONTENT)
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 9]) + whole[i + 1 :] for i in range(len(whole))]
    refused = 0
    for damaged in [b"", b"text", whole[:-30], *flipped[::3]]:
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(archive.read_archive(path), ("thing", CONTENT))
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(whole) / 6


def test_a_newer_file_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        archive.write_archive(tmp_path / "file", "thing", {})
    with pytest.raises(ValueError, match="newer jaxsurr"):
        archive.read_archive(tmp_path / "file")


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="directory that does not exist"):
        archive.write_archive(tmp_path / "no" / "file", "thing", {})
    with pytest.raises(IsADirectoryError, match="path must name a file"):
        archive.read_archive(tmp_path)
