import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tiledet.files import draft_of, lock_file, replace_file, write_file


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_file(path := tmp_path / "new" / "a.txt", b"old")
    with pytest.raises(KeyboardInterrupt), replace_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


def test_the_content_is_synced_before_it_takes_the_name_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a.txt", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, path.exists())))
    write_file(path, b"new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    (real := tmp_path / "real").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_file(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)


@pytest.mark.parametrize("hidden", [False, True])
def test_what_a_killed_write_left_is_used_up(tmp_path, hidden):
    with draft_of(path := tmp_path / "a.mp4", hidden=hidden) as left:
        assert left.suffix == (".mp4" if hidden else ".part")
    left.write_bytes(b"left by a kill")
    with draft_of(path, hidden=hidden) as draft:
        assert draft.read_bytes() == b""
    assert list(tmp_path.iterdir()) == [path]


def test_writers_of_one_file_take_turns(tmp_path):
    def write(letter):
        with replace_file(tmp_path / "a") as file:
            for _ in range(50):
                file.write(letter)
                file.flush()
        return (tmp_path / "a").read_bytes()

    with ThreadPoolExecutor(4) as threads:
        seen = list(threads.map(write, [b"a", b"b", b"c", b"d"] * 2))
    assert all(content == content[:1] * 50 for content in seen)


def test_a_lock_is_refused_until_its_holder_leaves(tmp_path):
    with lock_file(tmp_path / "a"), pytest.raises(BlockingIOError), lock_file(tmp_path / "a"):
        pass
    with lock_file(tmp_path / "a"):
        assert (tmp_path / "a").exists()
