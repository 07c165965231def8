import pytest

from kfuzz.core.results import UNIT_CASES

DEFECT = "max-pool-floor"


@pytest.mark.slow
def test_each_chip_has_its_own_count_of_a_defect_however_the_run_is_sharded(folder):
    run = ("run", "cv18xx.max_pool", "--target", "cv180x", "--target", "cv183x", "-j1")
    run += ("--seed", 1, "--cases", UNIT_CASES + 30)
    folder.kfuzz(*run, "--out", "whole")
    for shard in (1, 2):
        folder.kfuzz(*run, "--shard", f"{shard}/2", "--out", f"shard{shard}")
    folder.kfuzz("report", "shard1", "shard2", "--out", "merged")

    for name in ("whole", "merged"):
        tallies = folder.summary(name)["tallies"]
        assert [each["defect_hits"] for each in tallies] == [
            {DEFECT: each["failed"]} for each in folder.summary("whole")["tallies"]
        ]
        junit = (folder.path / name / "junit.xml").read_text()
        assert all(f"{DEFECT}, in {each['failed']} cases" in junit for each in tallies)
