import shutil

import pytest
from release_0_1.support import SAMPLES

collect_ignore = ["samples"]


@pytest.fixture
def project(folder, monkeypatch):
    """A user's folder, with a copy of every sample."""
    shutil.copytree(SAMPLES, folder.path, dirs_exist_ok=True)
    monkeypatch.delenv("MENDED", raising=False)
    monkeypatch.delenv("OUTCOME", raising=False)
    return folder
