"""The part of xtcocotools that MMPose uses, implemented over pycocotools.

xtcocotools has no build for Python 3.12 or later. `mmfish.compat` registers this package under that
name when the original is not installed.
"""
