from slurmtui.services.jobs.schedule import PollSchedule


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def polled(pace):
    pace.polling()
    pace.succeeded()
    return pace.delay()


def test_polls_slow_down_when_nobody_is_there_and_hurry_after_an_action():
    clock = Clock()
    pace = PollSchedule(0, clock)
    assert polled(pace) == 10
    clock.now += 61
    assert polled(pace) == 60
    clock.now += 30
    assert pace.notice_activity()
    assert pace.delay() == 0
    pace.hurry()
    assert polled(pace) == 2


def test_failures_back_off():
    pace = PollSchedule(0, Clock())
    for connected, expected in ((True, [10, 20, 40, 80, 160, 300]), (False, [0.25, 0.5, 1, 2, 4, 8, 16, 30])):
        assert [pace.failed(connected=connected) or pace.delay() for _ in expected] == expected


def test_the_sites_minimum_holds_after_an_action_and_a_drop():
    pace = PollSchedule(120, Clock())
    pace.hurry()
    assert polled(pace) == 120
    pace.failed(connected=False)
    assert pace.delay() == 120
