"""The histories of `accept gate` that CI plays. That suite takes its cases from a folder, and not by name."""

from suites import gate

SCENARIOS = [
    gate.a_known_failure_does_not,
    gate.one_failing_size_of_two_blocks,
    gate.two_rejections_are_not_one_cause,
    gate.an_unfinished_parent_is_no_answer,
    gate.a_merge_is_held_to_what_it_merged,
]
