// The timeline: the displayed frame, the doubtful crossings and the spans of the selected tracks.

import { getElement } from "../../static/dom.js";
import { getTrackColor } from "./overlay.js";

/** @import { Review } from "./review.js" */

const canvas = getElement("timeline", HTMLCanvasElement);

/** Returns 0 for the first frame and 1 for the last. @param {Review} review @param {number} frame */
export function getFraction({ result: { frames } }, frame) {
  return (frame - frames[0]) / (frames[frames.length - 1] - frames[0] || 1);
}

/** @param {Review} review @param {number} frame */
export function drawTimeline(review, frame) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const getX = (/** @type {number} */ other) => getFraction(review, other) * (width - 2);
  const { crossings } = review.result;
  // A long video has many crossings in each column of pixels.
  const getColumns = (/** @type {number[]} */ indices) =>
    new Set(indices.map((index) => Math.round(getX(crossings[index].frame))));
  context.fillStyle = style.getPropertyValue("--good");
  for (const x of getColumns([...crossings.keys()])) context.fillRect(x, 8, 2, 6);
  context.fillStyle = style.getPropertyValue("--bad");
  for (const x of getColumns(review.snapshot.unreviewed)) context.fillRect(x, 2, 2, 12);
  for (const [id, first, last] of review.snapshot.spans) {
    if (!review.selection.includes(id)) continue;
    context.fillStyle = getTrackColor(id);
    const top = 16 + 4 * review.selection.indexOf(id);
    context.fillRect(getX(first), top, getX(last) - getX(first) + 2, 3);
  }
  context.fillStyle = style.getPropertyValue("--text");
  context.fillRect(getX(frame), 0, 2, height);
}

/** @param {Review} review @param {(frame: number) => void} handleSeek */
export function bindTimeline({ result: { frames } }, handleSeek) {
  canvas.onpointerdown = canvas.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
    else if (!canvas.hasPointerCapture(event.pointerId)) return;
    const fraction = event.offsetX / canvas.clientWidth;
    handleSeek(Math.round(frames[0] + fraction * (frames[frames.length - 1] - frames[0])));
  };
}
