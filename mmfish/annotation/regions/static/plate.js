// A grid of wells, defined by the centers of its four corner wells.

import { getCorners, getDistance } from "../../static/canvas.js";
import { createEllipse } from "./geometry.js";

/**
 * @import { Point } from "../../static/canvas.js"
 * @import { Shape } from "./geometry.js"
 *
 * @typedef {{rows: number, columns: number, isRound: boolean, count?: number, width_mm?: number}} PlateSettings
 */

// A diagonal that implies a larger rotation belongs to a grid whose rows and columns differ in pitch.
const MAX_ROTATION = 0.14; // radians
const DEFAULT_RADIUS = 0.42; // of the pitch, as in standard 24-well plates

/** @param {Point} start @param {Point} end @param {number} fraction */
function interpolatePoint(start, end, fraction) {
  return start.map((value, axis) => value + fraction * (end[axis] - value));
}

export class Plate {
  /** @param {Point} first @param {Point} last The centers of two wells. @param {PlateSettings} settings */
  constructor(first, last, { rows, columns }) {
    const [dx, dy] = [last[0] - first[0], last[1] - first[1]];
    const [width, height] = [columns - 1, rows - 1];
    // With equal pitches, the step from one column to the next is (dx + i dy) / (width + i height).
    const step = [dx * width + dy * height, dy * width - dx * height].map(
      (value) => value / (width ** 2 + height ** 2 || 1),
    );
    const isRotated =
      !(width && height) || Math.abs(Math.tan(Math.atan2(step[1], step[0]))) < MAX_ROTATION;
    const across = isRotated ? step.map((value) => value * width) : [dx, 0];
    const rowEnd = [first[0] + across[0], first[1] + across[1]];
    const columnEnd = [last[0] - across[0], last[1] - across[1]];
    /** The first and last well of the first row, then of the last row. */
    this.corners = [first, rowEnd, columnEnd, last];
    const pitches = [getDistance(first, rowEnd) / width, getDistance(first, columnEnd) / height];
    this.radius = DEFAULT_RADIUS * Math.min(...pitches.filter(Number.isFinite), Math.hypot(dx, dy));
  }

  /** The corners, then a point on the rim of the first well. */
  get handles() {
    return [...this.corners, [this.corners[0][0] + this.radius, this.corners[0][1]]];
  }

  /** @param {number} index @param {Point} target */
  moveHandle(index, target) {
    if (index === this.corners.length) this.radius = getDistance(target, this.corners[0]);
    else this.corners[index] = target;
  }

  /** @param {PlateSettings} settings @returns {Shape[]} */
  createWells({ rows, columns, isRound, count, width_mm }) {
    const { corners, radius } = this;
    return Array.from({ length: rows * columns }, (_, index) => {
      const [row, column] = [Math.floor(index / columns), index % columns];
      const [top, bottom] = [0, 2].map((start) =>
        interpolatePoint(corners[start], corners[start + 1], column / (columns - 1 || 1)),
      );
      const [x, y] = interpolatePoint(top, bottom, row / (rows - 1 || 1));
      const box = [x - radius, y - radius, x + radius, y + radius];
      const name = `${String.fromCharCode("A".charCodeAt(0) + row)}${column + 1}`;
      return {
        name,
        type: "arena",
        points: (isRound ? createEllipse : getCorners)(box),
        count,
        width_mm,
      };
    });
  }
}
