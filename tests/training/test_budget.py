import pytest

from mmfish.training.budget import EXPORT_SECONDS, EXPORTED_TIME_RATIO, TRIAL_FRAMES, TimeBudget


@pytest.mark.parametrize("frame_count", [10, 500, 100_000])
@pytest.mark.parametrize("frame_seconds", [0.03, 0.5])
def test_training_and_evaluation_fit_the_budget(frame_count, frame_seconds):
    budget = TimeBudget(600)
    initial = budget.compute_training_seconds(frame_count, 0)
    adjusted = budget.compute_training_seconds(frame_count, frame_seconds)
    evaluated_count = budget.count_evaluated_frames(frame_count) + 2 * min(
        frame_count, TRIAL_FRAMES
    )
    evaluation = evaluated_count * EXPORTED_TIME_RATIO * frame_seconds
    assert 590 < adjusted + EXPORT_SECONDS + evaluation <= 600
    assert 450 < adjusted <= initial + 1


def test_only_a_slow_validation_set_is_subsampled(make_labels):
    budget = TimeBudget(60)
    budget.compute_training_seconds(1000, 10)
    assert (budget.count_evaluated_frames(20), budget.count_evaluated_frames(1000)) == (20, 50)
    assert TimeBudget(600).count_evaluated_frames(1000) == 1000
    labels = make_labels()
    labels.frames = list(range(101))
    assert labels.sample_frames(5).frames == [0, 25, 50, 75, 100]
    assert labels.sample_frames(500).frames == labels.frames
