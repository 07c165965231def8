import pytest
from release_0_1.support import copy_project

collect_ignore = ["samples"]


@pytest.fixture
def project(folder, monkeypatch):
    return copy_project(folder, monkeypatch)
