// Draws the labels of the current frame.

import {
  drawImage,
  drawLine,
  drawPoint,
  drawText,
  getBoundingBox,
  getCorners,
  getDistance,
  projectPoint,
} from "./canvas.js";
import { getHandles } from "./handles.js";
import { HIDDEN, state } from "./state.js";

/** @import { Point } from "./canvas.js" */
/** @import { Fish } from "./state.js" */
/** @import { Viewport } from "./viewport.js" */

const HEAD_COLOR = "#ffd23f";
const TAIL_COLOR = "#4db8ff";
const POINT_COLOR = "#ffffff";
const BODY_COLOR = "#4cd0a0";
const CURRENT_COLOR = "#ff5fd2";
const WARNING_COLOR = "#ff8a7a";
const CROWD_COLOR = "#c9a7ff";

/** Returns the box around the box and the labeled keypoints. @param {Fish} fish */
export function getExtent({ box, points, corners }) {
  return getBoundingBox([
    ...getCorners(box),
    ...(corners ?? []),
    ...points.filter((point) => point[2]),
  ]);
}

/** @param {Viewport} viewport @param {boolean} isCloseUp */
export function drawFrame(viewport, isCloseUp) {
  const { frame, fishId, draggedFish, draggedPath } = state;
  const context = viewport.drawImage(state.bitmap);
  if (state.areLabelsHidden) return;
  // The current fish is drawn last, so that no other covers it.
  for (const fish of frame.fish.toSorted((a, b) => +(a.id === fishId) - +(b.id === fishId))) {
    const isFaint = frame.status === "discarded" || (isCloseUp && fish.id !== fishId);
    context.globalAlpha = isFaint ? 0.3 : 1;
    drawFish(context, viewport.matrix, fish.id === draggedFish?.id ? draggedFish : fish, isCloseUp);
  }
  context.globalAlpha = 1;
  const path = draggedPath?.map((point) => projectPoint(viewport.matrix, point));
  if (path) drawLine(context, path, HEAD_COLOR, 2);
}

/**
 * @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix
 * @param {Fish} fish @param {boolean} isCloseUp
 */
function drawFish(context, matrix, fish, isCloseUp) {
  const toCanvas = (/** @type {Point} */ point) => projectPoint(matrix, point);
  const { skeleton } = state.frame;
  const isCurrent = fish.id === state.fishId;
  const color = isCurrent
    ? CURRENT_COLOR
    : fish.crowd
      ? CROWD_COLOR
      : fish.warning
        ? WARNING_COLOR
        : BODY_COLOR;
  const width = isCurrent ? 2 : 1.25;
  const box = getCorners(fish.box).map(toCanvas);
  const points = fish.points.map((point) => (point[2] && !fish.crowd ? toCanvas(point) : null));
  const parts = fish.crowd
    ? []
    : fish.outline.length
      ? fish.outline
      : fish.corners
        ? [fish.corners]
        : [];
  context.setLineDash(fish.crowd ? [5, 5] : []);
  for (const part of parts) drawLine(context, part.map(toCanvas), color, width, true);
  if (!parts.length && (!points.some(Boolean) || (isCurrent && fish.has_box))) {
    drawLine(context, box, color, points.some(Boolean) ? 0.75 : width, true);
  }
  context.setLineDash([]);
  for (const edge of skeleton.edges) {
    const [start, end] = edge.map((index) => points[index]);
    if (start && end) drawLine(context, [start, end], color, width);
  }
  if (isCurrent) {
    const handles = getHandles(fish, matrix.a);
    for (const { position } of handles) drawHandle(context, toCanvas(position));
    if (!isCloseUp && !handles.length)
      drawSelectionCorners(context, getCorners(getExtent(fish)).map(toCanvas));
  }
  const radius = Math.min(Math.max(getDistance(box[0], box[2]) / 70, 2), 5);
  const [head, tail] = [points[skeleton.head ?? -1], points[skeleton.tail ?? -1]];
  if (head)
    drawArrow(
      context,
      head,
      tail ?? box[0].map((value, axis) => (value + box[2][axis]) / 2),
      radius,
    );
  // Head and tail are drawn last, so that other keypoints do not cover them.
  const isEnd = (/** @type {number} */ index) => index === skeleton.head || index === skeleton.tail;
  for (const index of [...points.keys()].sort((a, b) => +isEnd(a) - +isEnd(b))) {
    const position = points[index];
    if (!position) continue;
    const fill =
      index === skeleton.head ? HEAD_COLOR : index === skeleton.tail ? TAIL_COLOR : POINT_COLOR;
    const isSelected = isCurrent && index === state.point;
    drawPoint(context, position, radius, fill, fish.points[index][2] === HIDDEN);
    if (isSelected) drawPoint(context, position, radius + 5, POINT_COLOR, true);
    if (isCloseUp && isCurrent && (isSelected || isEnd(index) || points.length <= 8)) {
      drawText(context, position, skeleton.names[index], fill);
    }
  }
}

/** @param {CanvasRenderingContext2D} context @param {Point} position */
function drawHandle(context, [x, y]) {
  Object.assign(context, { fillStyle: POINT_COLOR, strokeStyle: CURRENT_COLOR, lineWidth: 1.5 });
  context.fillRect(x - 3, y - 3, 6, 6);
  context.strokeRect(x - 3, y - 3, 6, 6);
}

/** @param {CanvasRenderingContext2D} context @param {Point[]} corners */
function drawSelectionCorners(context, corners) {
  for (const [index, [dx, dy]] of getCorners([-10, -10, 10, 10]).entries()) {
    const [x, y] = [corners[index][0] + dx, corners[index][1] + dy];
    drawLine(
      context,
      [
        [x - dx, y],
        [x, y],
        [x, y - dy],
      ],
      CURRENT_COLOR,
      2.5,
    );
  }
}

/**
 * Draws a crop with the labeled head to the right. A fish that faces left is mirrored, not
 * rotated, so that its dorsal side stays up.
 * @param {HTMLCanvasElement} canvas @param {number[]} size @param {Fish} fish
 */
export function drawAlignedCrop(canvas, [width, height], fish) {
  const [left, top, right, bottom] = getExtent(fish);
  const { skeleton } = state.frame;
  const [head, tail] = [skeleton.head, skeleton.tail].map((index) => fish.points[index ?? -1]);
  const hasAxis = head?.[2] && tail?.[2] && !fish.crowd;
  const scale = hasAxis
    ? (0.6 * width) / Math.max(Math.hypot(right - left, bottom - top), 16)
    : 0.9 * Math.min(width / Math.max(right - left, 16), height / Math.max(bottom - top, 16));
  const degrees = hasAxis ? (Math.atan2(head[1] - tail[1], head[0] - tail[0]) * 180) / Math.PI : 0;
  const matrix = new DOMMatrix()
    .translate(width / 2, height / 2)
    .scale(scale, Math.abs(degrees) > 90 ? -scale : scale)
    .rotate(-degrees)
    .translate(-(left + right) / 2, -(top + bottom) / 2);
  const context = drawImage(canvas, [width, height], matrix, state.bitmap);
  if (hasAxis) drawArrow(context, [width - 14, height / 2], [0, height / 2], 1.5);
}

/**
 * The arrow starts beyond the head, so that it does not cover the fish.
 * @param {CanvasRenderingContext2D} context @param {Point} head @param {Point} tail @param {number} radius
 */
function drawArrow(context, head, tail, radius) {
  const length = 5 + 2.5 * radius;
  context.save();
  context.translate(head[0], head[1]);
  context.rotate(Math.atan2(head[1] - tail[1], head[0] - tail[0]));
  context.translate(radius + 2, 0);
  drawLine(
    context,
    [
      [0, -0.55 * length],
      [length, 0],
      [0, 0.55 * length],
    ],
    HEAD_COLOR,
    0.5,
    true,
  );
  context.fillStyle = HEAD_COLOR;
  context.fill();
  context.restore();
}
