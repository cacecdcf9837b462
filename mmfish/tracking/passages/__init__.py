"""Track ids for fish that pass a counting line, by a minimum-cost flow.

Where fish stream through the image, a count is right only if none appears or vanishes behind
another. A flow conserves their number: a detection may carry its own fish and those that it hides.
The constants were chosen on seeds 0 and 1 of `benchmarks/passage_counts.py`.
"""
