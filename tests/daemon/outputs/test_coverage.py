from tiledet.daemon.outputs.coverage import MAX_SPANS, Coverage

HOURS = range(0, 6 * 3600, 3600)


def watch(coverage, start_s, end_s):
    for timestamp in range(start_s, end_s + 1, 30):
        coverage.note_frame("yard", timestamp)


def test_an_outage_is_told_from_a_quiet_time_and_from_one_before_the_record():
    watch(coverage := Coverage(), 5400, 7800)
    coverage.interrupt("yard")
    watch(coverage, 7860, 7920)
    watch(coverage, 16200, 18000)  # after the machine has slept
    assert coverage.measure("yard", HOURS) == [None, 1800, 660, 0, 1800]
    assert coverage.measure("barn", HOURS) == [None] * 5
    assert coverage.measure("yard", []) == []


def test_a_clock_that_is_set_back_counts_no_second_twice():
    coverage = Coverage()
    for start_s, end_s in ((3000, 3300), (9000, 9900), (3150, 3600)):
        watch(coverage, start_s, end_s)
    assert coverage.measure("yard", HOURS) == [600, 0, 0, 0, 0]


def test_a_camera_that_keeps_dropping_out_takes_little_room():
    coverage = Coverage()
    for timestamp in range(1, 2 * MAX_SPANS):
        coverage.note_frame("yard", timestamp)
        coverage.interrupt("yard")
    assert len(coverage.spans["yard"]) == MAX_SPANS
