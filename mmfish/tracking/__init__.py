"""Multi-object tracking and swimming kinematics, as a stream in bounded memory.

Points are complex numbers, x + iy, in pixels.
"""
