"""What release 0.1 did not record of a run is filled in as the run is read."""

import json

from release_0_1.support import SAMPLES

from kfuzz.engine.run.merge_folders import read_summary


def test_a_tally_gets_its_conditions_and_sources(tmp_path):
    stored = json.loads((SAMPLES / "run/run.json").read_text())
    first = stored["tallies"][0]
    first["subject"]["where"] = ["length > 4"]
    (tmp_path / "run.json").write_text(json.dumps(stored))
    tally = read_summary(tmp_path).tallies[0]
    assert tally.narrowed_by == ["length > 4"]
    assert tally.sources == {"unrecorded": first["cases"]}
