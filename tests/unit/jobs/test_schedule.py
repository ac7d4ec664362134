from slurmtui.services.jobs.schedule import PollSchedule


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def polled(schedule):
    schedule.polling()
    schedule.succeeded()
    return schedule.delay()


def test_polls_slow_down_when_nobody_is_there_and_hurry_after_an_action():
    clock = Clock()
    schedule = PollSchedule(0, clock)
    assert polled(schedule) == 10
    clock.now += 61
    assert polled(schedule) == 60
    clock.now += 30
    assert schedule.note_activity()
    assert schedule.delay() == 0
    schedule.hurry()
    assert polled(schedule) == 2


def test_failures_back_off():
    schedule = PollSchedule(0, Clock())
    for connected, expected in ((True, [10, 20, 40, 80, 160, 300]), (False, [0.25, 0.5, 1, 2, 4, 8, 16, 30])):
        assert [schedule.failed(connected=connected) or schedule.delay() for _ in expected] == expected


def test_the_sites_minimum_holds_after_an_action_and_a_drop():
    schedule = PollSchedule(120, Clock())
    schedule.hurry()
    assert polled(schedule) == 120
    schedule.failed(connected=False)
    assert schedule.delay() == 120
