// Draws the tracks over a frame, and finds the fish at a position.

import { drawShape } from "../../regions/static/draw.js";
import { drawLine, drawPoint, drawText, getDistance, projectPoint } from "../../static/canvas.js";

/**
 * @import { Point } from "../../static/canvas.js"
 * @import { Detection, Review } from "./review.js"
 */

const GOLDEN_ANGLE = 137.508; // degrees; consecutive ids get distant hues

/** @param {number} id */
export function getTrackColor(id) {
  return `oklch(0.78 0.19 ${(id * GOLDEN_ANGLE) % 360})`;
}

/**
 * Returns the center at `frame`, interpolated in a gap, or null outside `detections`.
 * @param {Detection[]} detections @param {number} frame
 */
function getCenter(detections, frame) {
  const before = detections.findLast((detection) => detection.frame <= frame);
  const after = detections.find((detection) => detection.frame >= frame);
  if (!before || !after) return null;
  const fraction = (frame - before.frame) / (after.frame - before.frame || 1);
  return before.center.map((value, axis) => value + fraction * (after.center[axis] - value));
}

/**
 * Returns the tracks that are present at `frame`, nearest to `position` first.
 * @param {Review} review @param {number} frame @param {Point} position
 */
export function sortTracksByDistance(review, frame, position) {
  const distances = [...review.tracks].flatMap(([id, detections]) => {
    const center = getCenter(detections, frame);
    const points = detections.find((detection) => detection.frame === frame)?.points ?? [];
    const anchors = [center, ...points].filter((point) => point !== null);
    const distance = Math.min(...anchors.map((point) => getDistance(point, position)));
    return center ? [{ id, distance }] : [];
  });
  return distances.sort((a, b) => a.distance - b.distance);
}

/**
 * @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix
 * @param {Review} review @param {number} frame
 */
export function drawTracks(context, matrix, review, frame) {
  const { edges, head, trailFrames, regions, bodyLength } = review.result;
  const toCanvas = (/** @type {Point} */ point) => projectPoint(matrix, point);
  context.globalAlpha = 0.5;
  for (const region of regions) drawShape(context, matrix, region);
  for (const [id, detections] of review.tracks) {
    const color = getTrackColor(id);
    const isSelected = review.selection.includes(id);
    const isDimmed = review.selection.length > 0 && !isSelected;
    const center = getCenter(detections, frame);
    const trail = detections.filter((other) => Math.abs(other.frame - frame) <= trailFrames);
    const past = trail.filter((other) => other.frame < frame).map((other) => other.center);
    const future = trail.filter((other) => other.frame > frame).map((other) => other.center);
    const present = center ? [center] : [];
    context.globalAlpha = isDimmed ? 0.3 : 0.9;
    drawLine(context, [...past, ...present].map(toCanvas), color, isSelected ? 2 : 1.2);
    context.setLineDash([1, 6]);
    if (isSelected) drawLine(context, [...present, ...future].map(toCanvas), color, 2.5);
    context.setLineDash([]);
    if (!center) continue;

    context.globalAlpha = isDimmed ? 0.6 : 1;
    const points = detections.find((detection) => detection.frame === frame)?.points;
    for (const edge of points ? edges : []) {
      const [start, end] = edge.map((index) => points?.[index]);
      if (start && end) drawLine(context, [start, end].map(toCanvas), color, isSelected ? 3 : 1.5);
    }
    const anchor = toCanvas((head !== null && points?.[head]) || center);
    drawPoint(context, anchor, points ? 3.5 : 6, color, !points);
    if (isSelected) {
      drawPoint(context, toCanvas(center), Math.max(14, 0.65 * bodyLength * matrix.a), color, true);
    }
    drawText(context, [anchor[0], anchor[1] + 6], String(id), color);
  }
  context.globalAlpha = 1;
}
