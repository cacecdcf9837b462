"""The coordinate convention of mmfish. Readers and writers convert to and from it.

(0,0)----+----+--> x      Units are pixels. (0, 0) is the top left corner of the image,
  |  .   |    |           so the first pixel's center is (0.5, 0.5) and resizing an
  +------+----+           image multiplies coordinates.
  |   tail o----> 0 deg
  v         \\             Angles are degrees from +x towards +y: clockwise on screen.
  y          o head, 60   A heading points from tail to head and lies in [0, 360).
"""
