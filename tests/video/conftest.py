import pytest

from tests.video.camera import ScriptedCamera


@pytest.fixture
def camera():
    """One that has watched the empty ground for a while."""
    camera = ScriptedCamera()
    assert not any(camera.watch(4))
    return camera
