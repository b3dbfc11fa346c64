import pytest
from click.testing import CliRunner

from tiledet.errors import TiledetError
from tiledet.toolkit.compiler import check


@pytest.fixture(autouse=True)
def no_libedgetpu(monkeypatch):
    """Whatever this machine has must not change a verdict."""
    monkeypatch.setattr(check, "installed_runtime", lambda: None)


def invoke(command, *arguments):
    """Run a command in this process. `.exception` holds its refusal, if it ended in one."""
    result = CliRunner().invoke(command, list(map(str, arguments)))
    if not isinstance(result.exception, TiledetError | SystemExit | None):
        raise result.exception
    return result
