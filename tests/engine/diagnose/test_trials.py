"""What a trial costs, and how a budget ends a part of a diagnosis."""

POOL = "cv18xx.max_pool"


def test_a_form_is_compiled_once_for_each_process(planted):
    target = planted(POOL, "False", jit=True)
    first, again, other = (target.trial(width=width) for width in (2, 2, 3))
    assert first.cost == other.cost > 50 * again.cost
    assert target.log.run((target.case(width=2),), None, fresh=True).cost > first.cost
    assert target.trial(width=3).cost == other.cost
    assert target.log.spent > 4 * first.cost


def test_more_fills_are_cheap_only_while_the_process_keeps_what_it_compiled(planted):
    target = planted("nn.add", "False", jit=True)
    log, facts = target.log, target.case().facts
    assert log.spare_runs([facts]) > 10
    assert log.spare_runs([facts], fresh=True) == log.spare_runs([facts, facts]) == 0


def test_a_large_case_costs_more_than_a_small_one(planted):
    target = planted(POOL, "False")
    assert target.trial(width=256, height=256).cost > 5 * target.trial().cost


def test_a_budget_ends_its_block_quietly_and_no_later_one(planted):
    target = planted(POOL, "False")
    with target.log.budget(5):
        for _ in range(100):
            target.trial()
    assert len(target.log.trials) == target.log.spent == 5
    assert target.trial().symptom is None


def test_time_that_is_up_is_told_from_steps_that_are_spent(planted):
    target = planted(POOL, "False")
    with target.log.budget(0):
        target.trial()
    assert not target.log.timed_out
    target.log.allow(-1)
    with target.log.budget(100):
        target.trial()
    assert target.log.timed_out and not target.log.trials
