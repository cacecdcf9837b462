// The handles of an upright or rotated box.

import { getCorners, getDistance, projectPoint } from "./canvas.js";

/** @import { Point } from "./canvas.js" */
/** @import { Fish } from "./state.js" */

/**
 * @typedef {object} Handle
 * @property {Point} position
 * @property {(position: Point) => Point[]} getCorners The box after a drag to `position`.
 */

const ROTATION_HANDLE_OFFSET = 24; // CSS pixels beyond the end of the box
const MIN_SIDE_FOR_EDGE_HANDLE = 36; // CSS pixels; on a shorter side it would cover the corners

/** A fish with an outline has none: its box follows the outline. @param {Fish} fish @param {number} scale */
export function getHandles(fish, scale) {
  const isRotated = fish.corners !== null && !fish.crowd;
  if (!fish.crowd && (fish.outline.length || !(isRotated || fish.has_box))) return [];
  const corners = isRotated && fish.corners ? fish.corners : getCorners(fish.box);
  const [[x, y], next, , previous] = corners;
  const [width, height] = [next, previous].map((corner) => getDistance(corner, [x, y]));
  // Maps the unit square onto the box.
  const matrix = new DOMMatrix([next[0] - x, next[1] - y, previous[0] - x, previous[1] - y, x, y]);
  if (!width || !height) return [];
  /** @type {Handle[]} */
  const handles = [];
  for (const u of width * scale < MIN_SIDE_FOR_EDGE_HANDLE ? [0, 1] : [0, 0.5, 1]) {
    for (const v of height * scale < MIN_SIDE_FOR_EDGE_HANDLE ? [0, 1] : [0, 0.5, 1]) {
      if (u !== 0.5 || v !== 0.5) handles.push(createResizeHandle(matrix, u, v));
    }
  }
  if (isRotated) {
    const position = projectPoint(matrix, [1 + ROTATION_HANDLE_OFFSET / scale / width, 0.5]);
    handles.push(createRotationHandle(corners, projectPoint(matrix, [0.5, 0.5]), position));
  }
  return handles;
}

/** @param {DOMMatrix} matrix @param {number} u @param {number} v @returns {Handle} */
function createResizeHandle(matrix, u, v) {
  return {
    position: projectPoint(matrix, [u, v]),
    getCorners(position) {
      const [s, t] = projectPoint(matrix.inverse(), position);
      const box = [u === 0 ? s : 0, v === 0 ? t : 0, u === 1 ? s : 1, v === 1 ? t : 1];
      return getCorners(box).map((corner) => projectPoint(matrix, corner));
    },
  };
}

/** @param {Point[]} corners @param {Point} center @param {Point} start @returns {Handle} */
function createRotationHandle(corners, [x, y], start) {
  return {
    position: start,
    getCorners(position) {
      const matrix = new DOMMatrix()
        .translate(x, y)
        .rotateFromVector(position[0] - x, position[1] - y)
        .rotateFromVector(start[0] - x, y - start[1])
        .translate(-x, -y);
      return corners.map((corner) => projectPoint(matrix, corner));
    },
  };
}
