// Draws a region, a counting line or a ruler.

import {
  drawLine,
  drawText,
  getBoundingBox,
  getDistance,
  projectPoint,
} from "../../static/canvas.js";
import { isArea } from "./geometry.js";

/**
 * @import { Point } from "../../static/canvas.js"
 * @import { Shape } from "./geometry.js"
 */

export const SHAPE_COLORS = {
  arena: "#4db8ff",
  zone: "#4cd0a0",
  ignore: "#c0c6cc",
  line: "#ff9a4d",
  ruler: "#ffd23f",
};
const ARROW_LENGTH = 34; // CSS pixels

/**
 * @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix @param {Shape} shape
 */
export function drawShape(context, matrix, shape, isSelected = false) {
  const points = shape.points.map((point) => projectPoint(matrix, point));
  const color = SHAPE_COLORS[shape.type];
  drawLine(context, points, color, isSelected ? 2.5 : 1.5, isArea(shape));
  context.setLineDash([]); // a caller's dash pattern is for the outline only
  if (isArea(shape) && shape.type !== "arena") {
    context.fillStyle = shape.type === "ignore" ? "#0008" : `${color}22`;
    context.fill();
  }
  const [left, top, right] = getBoundingBox(points);
  if (isArea(shape)) {
    const isLegible = right - left > context.measureText(shape.name).width;
    if (isLegible || isSelected)
      drawText(context, [(left + right) / 2, top + 32], shape.name, color);
    return;
  }
  drawText(
    context,
    shape.type === "ruler" ? [(left + right) / 2, top] : points[0],
    shape.name,
    color,
  );
  for (let index = 1; shape.type === "line" && index < points.length; index++) {
    drawDirection(context, points[index - 1], points[index], color);
  }
}

/**
 * Draws the arrow of direction 1, which for a segment (dx, dy) is (dy, -dx).
 * @param {CanvasRenderingContext2D} context @param {Point} start @param {Point} end @param {string} color
 */
function drawDirection(context, start, end, color) {
  const [dx, dy] = [0, 1].map((axis) => (end[axis] - start[axis]) / getDistance(start, end));
  const getPoint = (/** @type {number} */ across, along = 0) => [
    (start[0] + end[0]) / 2 + across * dy + along * dx,
    (start[1] + end[1]) / 2 - across * dx + along * dy,
  ];
  const tip = getPoint(ARROW_LENGTH);
  const [firstBarb, secondBarb] = [-6, 6].map((along) => getPoint(ARROW_LENGTH - 9, along));
  drawLine(context, [getPoint(0), tip, firstBarb, tip, secondBarb], color, 2);
  const [x, y] = getPoint(ARROW_LENGTH + 12);
  drawText(context, [x, y + 21], "1", color);
}
