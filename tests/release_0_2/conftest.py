import shutil

import pytest
from release_0_2.support import SAMPLES

collect_ignore = ["samples"]


@pytest.fixture
def project(folder, monkeypatch):
    """A user's folder, with a copy of every sample."""
    shutil.copytree(SAMPLES, folder.path, dirs_exist_ok=True)
    monkeypatch.delenv("FIXED", raising=False)
    return folder
