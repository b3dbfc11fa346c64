import os
import subprocess

from tiledet.children import start_child


def test_a_child_imports_what_its_parent_would_and_nothing_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours/greeting.py").write_text(
        "import json, os, sys; print(__name__, json.dumps(sys.argv[1:]), os.environ['WORD'], os.getsid(0))"
    )
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong json')")
    monkeypatch.syspath_prepend(tmp_path / "ours")
    child = start_child(
        "greeting", "a b", env={"WORD": "hi"}, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    assert child.communicate(timeout=60)[0] == f'__main__ ["a b"] hi {child.pid}\n'
    assert child.pid != os.getsid(0)
