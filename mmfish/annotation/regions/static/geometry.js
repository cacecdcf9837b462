// The outlines, handles and hit tests of shapes, in image pixels.

import { getBoundingBox, getCorners, getDistance } from "../../static/canvas.js";

/**
 * @import { Box, Point } from "../../static/canvas.js"
 *
 * @typedef {object} Shape A record of a regions file, or a ruler.
 * @property {string} name
 * @property {"arena" | "zone" | "ignore" | "line" | "ruler"} type
 * @property {Point[]} points
 * @property {number} [count]
 * @property {number} [width_mm]
 */

const ELLIPSE_POINT_COUNT = 48; // a multiple of 4, so that the polygon has the ellipse's extent

/** @param {Shape} shape */
export function isArea({ type }) {
  return type !== "line" && type !== "ruler";
}

/** @param {Box} box */
export function createEllipse([left, top, right, bottom]) {
  return Array.from({ length: ELLIPSE_POINT_COUNT }, (_, index) => {
    const angle = (2 * Math.PI * index) / ELLIPSE_POINT_COUNT;
    const [x, y] = [(1 + Math.cos(angle)) / 2, (1 + Math.sin(angle)) / 2];
    return [left + x * (right - left), top + y * (bottom - top)];
  });
}

/** Rectangles and ellipses are stored as polygons, but resized by their box. @param {Shape} shape */
function isResizedByBox(shape) {
  const { points } = shape;
  const corners = getCorners(getBoundingBox(points));
  const isRectangle = points.every((point) => corners.some((c) => getDistance(c, point) === 0));
  return isArea(shape) && (points.length >= ELLIPSE_POINT_COUNT || isRectangle);
}

/** @param {Shape} shape */
export function getHandles(shape) {
  return isResizedByBox(shape) ? getCorners(getBoundingBox(shape.points)) : shape.points;
}

/** Returns the points with one handle moved. @param {Shape} shape @param {number} index @param {Point} target */
export function moveHandle(shape, index, target) {
  if (!isResizedByBox(shape)) return shape.points.with(index, target);
  const handles = getHandles(shape);
  const [moved, fixed] = [handles[index], handles[(index + 2) % 4]];
  const factors = [0, 1].map((axis) => (target[axis] - fixed[axis]) / (moved[axis] - fixed[axis]));
  return shape.points.map((point) =>
    point.map((value, axis) => fixed[axis] + factors[axis] * (value - fixed[axis])),
  );
}

/** @param {Point} position @param {Point} start @param {Point} end */
function getSegmentDistance([x, y], start, end) {
  const [dx, dy] = [end[0] - start[0], end[1] - start[1]];
  const projection = ((x - start[0]) * dx + (y - start[1]) * dy) / (dx * dx + dy * dy || 1);
  const fraction = Math.max(0, Math.min(projection, 1));
  return getDistance([x, y], [start[0] + fraction * dx, start[1] + fraction * dy]);
}

/** An area contains `position` by the even-odd rule. @param {Shape} shape @param {Point} position @param {number} tolerance */
export function isShapeHit(shape, position, tolerance) {
  const [x, y] = position;
  let isInside = false;
  for (const [index, end] of shape.points.entries()) {
    const start = shape.points.at(index || isArea(shape) ? index - 1 : 0) ?? end;
    if (getSegmentDistance(position, start, end) < tolerance) return true;
    const crossingX = start[0] + ((y - start[1]) * (end[0] - start[0])) / (end[1] - start[1]);
    if (start[1] > y !== end[1] > y && x < crossingX) isInside = !isInside;
  }
  return isArea(shape) && isInside;
}

/**
 * Returns the index of the line, or else the smallest area, at `position`; -1 if there is none.
 * @param {Shape[]} shapes @param {Point} position @param {number} tolerance
 */
export function findShape(shapes, position, tolerance) {
  const getSize = (/** @type {Shape} */ shape) => {
    const [left, top, right, bottom] = getBoundingBox(shape.points);
    return isArea(shape) ? (right - left) * (bottom - top) : 0;
  };
  const hits = shapes.filter((shape) => isShapeHit(shape, position, tolerance));
  return shapes.indexOf(hits.sort((a, b) => getSize(a) - getSize(b))[0]);
}
