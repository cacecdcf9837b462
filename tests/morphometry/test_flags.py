import numpy as np

from mmfish.morphometry.flags import flag_cut, flag_touching, is_excluded, parse_flags


def test_only_informational_flags_keep_fish_in_summaries():
    cells = ["", "No_Weight_Law; weight_extrapolated", "no_weight_law,BENT", "dead"]
    assert [is_excluded(parse_flags(cell)) for cell in cells] == [False, False, True, True]


def test_cut_uses_size_of_each_image_and_ignores_unknown_values():
    points = np.tile([[50.0, 50], [98, 50], [np.nan, np.nan]], (3, 1, 1))
    sizes = [[100, 100], [102, 100], [np.nan, np.nan]]
    assert flag_cut(points, np.full(3, 100.0), sizes).tolist() == [True, False, False]


def test_only_close_midlines_are_flagged_touching():
    midlines = np.array([np.linspace([0, y], [100, y], 33) for y in (0, 15, 60)])
    assert flag_touching(midlines).tolist() == [True, True, False]
