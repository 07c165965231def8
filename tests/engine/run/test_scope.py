"""An acceptance or a known issue covers what it prints. Any other failure fails the run."""

import json
import shutil

import pytest

slow = pytest.mark.slow
LONG = "n > 9"
ELSEWHERE = ("--where", "n < 3")  # so that only a remembered case can fail
KNOWN = '[[known]]\nkernel = "my.add"\ntarget = "mine"\nreason = "later"\nwhere = "{}"\n'
ONCE = 'is_first = not Path("failed").exists(); Path("failed").touch()'


def accept_long(nights, *options):
    nights.plant(LONG)
    (name,) = nights.run(*options, status=1)["new"]
    assert nights.accept(name).startswith(f"Accepted where {LONG}\n")
    return name


def give(nights, **lengths):
    shapes = ({"name": name, "inputs": {"x": {"shape": [n]}}} for name, n in lengths.items())
    lines = (json.dumps({"kernel": "my.add", "params": {"amount": 1}} | each) for each in shapes)
    nights.folder.write("layers.jsonl", "\n".join(lines))
    return "--from", "layers.jsonl"


def new_triggers(nights):
    new = [each for each in nights.folder.findings("out") if not each["known"]]
    return [each["trigger"]["needs"] for each in new]


@slow
def test_a_given_layer_that_fails_is_accepted_or_new(nights):
    name = accept_long(nights)
    given = give(nights, wide=12, narrow=5)
    assert nights.run(*given, cases=1, status=0)["known"] == [name]
    assert f"wide: failed by the accepted finding {name}." in nights.printed
    nights.plant(f"{LONG} or n == 5")
    layers = nights.run(*given, cases=1, status=1)["layers"]["mine"]
    assert layers == {"narrow": "failed", "wide": f"failed: by the accepted finding {name}"}
    new = [each["layer"] for each in nights.folder.findings("out") if not each["known"]]
    assert new == ["narrow"]


@slow
def test_a_given_layer_under_a_known_issue_is_reported_as_accepted(nights):
    nights.plant(LONG)
    nights.configure(KNOWN.format(LONG))
    (name,) = nights.run(*give(nights, wide=12), cases=1, status=0)["known"]
    assert f"wide: failed by the accepted finding {name}." in nights.printed


@slow
def test_an_accepted_findings_own_case_is_new_outside_what_was_accepted(nights):
    nights.plant(LONG)
    (name,) = nights.run(status=1)["new"]
    longest = {"dtype": "int8", "shape": [16], "hex": "00" * 16}
    nights.edit(f"out/findings/{name}.json", lambda f: f["original"]["inputs"].update(x=longest))
    shutil.rmtree(nights.folder.path / "corpus")
    nights.accept(name, "--where", "n == 10")
    for _ in range(2):
        summary = nights.run(*ELSEWHERE, status=1)
        assert (len(summary["new"]), summary["known"]) == (1, [name])
        assert nights.files() == summary["new"]
    accepted, waves = f"kfuzz-accepted/{name}.json", "--waves=waves"
    assert "NEW mismatch" in nights.folder.kfuzz("replay", accepted, waves, status=1).stdout
    nights.plant("n == 10")
    assert "KNOWN (accepted)" in nights.folder.kfuzz("replay", accepted, status=1).stdout
    nights.run(status=0)


@slow
def test_an_acceptance_does_not_displace_another_case_under_its_id(nights):
    name = accept_long(nights)
    short = {"dtype": "int8", "shape": [5], "hex": "00" * 5}
    nights.edit(f"corpus/findings/{name}.json", lambda f: f["case"]["inputs"].update(x=short))
    nights.plant(f"{LONG} or n == 5")
    assert nights.run(*ELSEWHERE, status=1)["known"] == [name]
    assert new_triggers(nights) == [["n == 5"]]


@slow
def test_another_way_of_failing_inside_the_trigger_is_new(nights):
    name = accept_long(nights)
    nights.plant(LONG, "assert n < 13")
    assert nights.run(status=1)["known"] == [name]
    assert new_triggers(nights) == [["n > 12"]]


@slow
def test_an_acceptance_and_a_known_issue_that_overlap_both_hold(nights):
    name = accept_long(nights)
    (finding,) = nights.stored()
    (length,) = finding["original"]["inputs"]["x"]["shape"]
    nights.configure(KNOWN.format(f"n in (10, {length})"))
    assert name in nights.run(status=0)["known"]


@slow
def test_an_accepted_failure_that_did_not_repeat_is_new_once_it_does(nights):
    nights.plant("is_first", f"is_first = False\n    if {LONG}: {ONCE}")
    (name,) = nights.run(status=1)["new"]
    nights.accept(name)
    nights.run(*ELSEWHERE, status=0)
    nights.plant(LONG)
    assert nights.run(*ELSEWHERE, status=1)["known"] == [name]
    assert new_triggers(nights) == [[LONG]]


@slow
def test_a_known_issue_covers_a_stored_failure_that_did_not_repeat(nights):
    nights.plant("is_first", f"is_first = False\n    if {LONG}: {ONCE}")
    nights.run(status=1)
    nights.configure(KNOWN.format("n < 5"))
    nights.run(cases=1, status=1)
    nights.configure(KNOWN.format(LONG))
    nights.run(cases=1, status=0)


@slow
def test_a_finding_is_not_fixed_while_a_supported_case_of_it_fails(nights):
    nights.plant(LONG)
    (name,) = nights.run("--where", "n != 10 or amount == 0", status=1)["new"]
    longest = {"dtype": "int8", "shape": [16], "hex": "00" * 16}
    nights.edit(f"corpus/findings/{name}.json", lambda f: f["original"]["inputs"].update(x=longest))
    nights.configure('supports = "n != 10"')
    assert nights.run(*ELSEWHERE, status=1)["new"] == [name]


@slow
@pytest.mark.parametrize("order", [("out", "other"), ("other", "out")])
def test_what_is_new_in_one_run_is_new_in_a_merge(nights, order):
    name = accept_long(nights)
    nights.run(seed=2, status=0)
    shutil.rmtree(nights.folder.path / "kfuzz-accepted")
    assert nights.run("--corpus", "none", seed=3, out="other", status=1)["new"] == [name]
    nights.folder.kfuzz("report", *order, "--out", "merged", status=1)


def check(nights, status):
    """Check what the target returns for an exported suite."""
    folder = nights.folder
    folder.kfuzz("export", "my.add", "--format=jsonl", "--cases=40", "--seed=1", "--out=s.jsonl")
    folder.write("got.jsonl", folder.kfuzz("eval", "s.jsonl", "--target=mine", status=None).stdout)
    folder.kfuzz("check", "s.jsonl", "got.jsonl", "--out", "checked", status=status)
    for file in folder.path.glob("s.jsonl*"):
        file.unlink()
    return folder.summary("checked")


@slow
def test_the_check_of_a_suite_follows_the_same_rule(nights):
    name = accept_long(nights)
    assert check(nights, status=0)["known"] == [name]
    nights.plant(f"{LONG} or n < 3")
    assert check(nights, status=1)["known"] == [name]
    nights.plant(False)
    nights.run(status=0)  # the acceptance lapses
    nights.plant(LONG)
    assert check(nights, status=1)["known"] == []


@slow
def test_an_accepted_failure_of_an_invalid_case_covers_no_valid_one_in_a_suite(nights):
    name = accept_long(nights)
    nights.edit(f"kfuzz-accepted/{name}.json", lambda finding: finding.update(breaks="length"))
    assert check(nights, status=1)["known"] == []


@slow
def test_a_replay_labels_what_the_subjects_acceptances_cover(nights):
    name, folder = accept_long(nights), nights.folder
    replay = ("replay", f"out/findings/{name}.json")
    assert "KNOWN (accepted)" in folder.kfuzz(*replay, status=1).stdout
    (folder.path / "none").mkdir()
    assert "NEW mismatch" in folder.kfuzz(*replay, "--accepted=none", status=1).stdout
    nights.configure('[targets.other]\nkernels = "my.add"\npython = "mine:run"\n')
    assert "NEW mismatch" in folder.kfuzz(*replay, "--target=other", status=1).stdout
    nights.plant(False)
    nights.run("--target=mine", status=0, out="fixed")  # the acceptance lapses
    nights.plant(LONG)
    assert "NEW mismatch" in folder.kfuzz(*replay, status=1).stdout
    folder.write("kfuzz-accepted/damaged.json", "{")
    assert "accepted findings are left out" in folder.kfuzz(*replay, status=1).stdout


KNOWN_HANG = "timeout = 0.05\n" + KNOWN.format(LONG) + 'kind = "hang"\n'
HANGS = 'if {}: print(amount, *x, file=open("hangs", "a")); time.sleep(60)'


def test_a_known_hang_that_is_gone_hides_no_other_bug(nights):
    nights.configure(KNOWN_HANG)
    nights.plant(LONG)
    assert nights.run(status=1)["refused"] == 0
    assert new_triggers(nights) == [[LONG]]


@slow
def test_each_unit_tries_a_few_cases_of_a_known_hang_whatever_ran_before(nights):
    nights.configure(KNOWN_HANG)
    nights.plant(False, HANGS.format(LONG))
    whole = nights.run(cases=200, status=0)
    assert whole["refused"] > 20
    hangs = nights.folder.path / "hangs"
    tried = set(hangs.read_text().splitlines())
    assert 2 < len(tried) < whole["refused"] / 3
    hangs.unlink()
    shards = [nights.run(f"--shard={n}/2", cases=200, status=0) for n in (1, 2)]
    assert sum(each["refused"] for each in shards) == whole["refused"]
    assert set(hangs.read_text().splitlines()) == tried


@slow
def test_an_accepted_hang_that_has_narrowed_hides_no_other_bug(nights):
    nights.configure("timeout = 0.05\n")
    name = accept_long(nights)
    nights.edit(f"kfuzz-accepted/{name}.json", lambda f: f.update(kind="hang", original=None))
    shutil.rmtree(nights.folder.path / "corpus")
    nights.plant("n > 10", HANGS.format("n == 10 and amount == 0"))
    assert name in nights.run(status=1)["known"]
    assert len(new_triggers(nights)) == 1


@slow
@pytest.mark.parametrize("seed", [1, 3, 4])  # whose cases include an odd amount
def test_a_known_hang_that_half_of_its_cases_have_hides_no_other_bug(nights, seed):
    nights.configure(KNOWN_HANG)
    nights.plant(LONG, HANGS.format(f"{LONG} and amount % 2 == 0"))
    assert nights.run("--fail-fast", seed=seed, status=1)["new"]


def merge_without_corpus(nights, status):
    """Merge a shard that ran with another corpus into the project's."""
    nights.run(*ELSEWHERE, "--corpus=empty", "--shard=1/1", out="shard", status=0)
    return nights.folder.kfuzz("report", "shard", "--out=merged", status=status)


@slow
def test_a_merge_does_not_pass_over_findings_that_its_shards_did_not_replay(nights):
    nights.plant(LONG)
    (name,) = nights.run(status=1)["new"]
    assert name in merge_without_corpus(nights, status=2).stderr
    assert nights.files() == [name]
    nights.configure(KNOWN.format(LONG))  # a shard that replays it now has nothing to report
    nights.run(*ELSEWHERE, "--shard=1/1", out="shard", status=0)
    nights.folder.kfuzz("report", "shard", "--out=merged", status=0)


@slow
def test_a_merge_does_not_pass_by_an_acceptance_that_lapsed_in_its_corpus(nights):
    name = accept_long(nights)
    merge_without_corpus(nights, status=0)
    nights.plant(False)
    nights.run(status=0)
    nights.plant(LONG)
    assert name in merge_without_corpus(nights, status=2).stderr


@slow
def test_a_finding_that_only_diagnosis_met_is_not_said_to_be_from_an_earlier_run(nights):
    def reports():
        files = (nights.folder.path / "out" / name for name in ("report.html", "summary.md"))
        return [file.read_text() for file in files]

    nights.plant("n < 16", "assert n < 16")
    nights.run("--verbose", cases=1, status=1)
    assert sorted(each["hits"] for each in nights.folder.findings("out")) == [0, 1]
    for said in (nights.printed, (nights.folder.path / "out/junit.xml").read_text()):
        assert said.count("first while diagnosing another failure, that of case 1 of seed 1") == 1
    for said in reports():
        assert "met only during diagnosis" in said
        assert "from an earlier run" not in said
    nights.run(*ELSEWHERE, cases=1, status=1)
    for said in reports():
        assert "met only during diagnosis" not in said
        assert "from an earlier run" in said
