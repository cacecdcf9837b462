// A canvas that pans and zooms, and reports clicks and drags in image pixels.

import { drawImage, getDistance, projectPoint } from "./canvas.js";

/** @import { Box, Point } from "./canvas.js" */

/**
 * @typedef {object} Gesture What one press of the primary button does.
 * @property {() => void} [click] Runs if the pointer is released where it was pressed.
 * @property {(position: Point) => void} [move] Runs during a drag. Without it, a drag pans.
 * @property {(position: Point) => void} [drop] Runs at the end of a drag.
 * @property {() => void} [cancel]
 *
 * @typedef {object} ViewportHandlers
 * @property {() => void} redraw
 * @property {(position: Point, event: PointerEvent) => Gesture} startGesture
 * @property {(position: Point) => string} [getCursor]
 */

const DRAG_THRESHOLD = 3; // CSS pixels of pointer movement that turn a click into a drag
const MIN_SCALE = 0.02;
const MAX_SCALE = 60;

export class Viewport {
  /** Maps image pixels to the CSS pixels of the canvas. */
  matrix = new DOMMatrix();
  /** @type {{start: Point, gesture: Gesture, hasMoved: boolean} | null} */
  #press = null;
  #handlers;

  /** @param {HTMLCanvasElement} canvas @param {ViewportHandlers} handlers */
  constructor(canvas, handlers) {
    this.canvas = canvas;
    this.#handlers = handlers;
    canvas.onpointerdown = (event) => this.#handlePointerDown(event);
    canvas.onpointermove = (event) => this.#handlePointerMove(event);
    canvas.onpointerup = (event) => this.#handlePointerUp(event);
    canvas.onpointercancel = () => this.cancelGesture();
    canvas.oncontextmenu = (event) => event.preventDefault(); // the secondary button pans
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** CSS pixels per image pixel. */
  get scale() {
    return this.matrix.a;
  }

  get isPressed() {
    return this.#press !== null;
  }

  /** @param {Box} box @param {number} margin A fraction of the longer side of `box`. */
  fitBox([left, top, right, bottom], margin) {
    const [width, height] = this.size;
    const padding = 2 * margin * Math.max(right - left, bottom - top, 24);
    this.matrix = new DOMMatrix()
      .translate(width / 2, height / 2)
      .scale(Math.min(width / (right - left + padding), height / (bottom - top + padding)))
      .translate(-(left + right) / 2, -(top + bottom) / 2);
  }

  /** Returns a context that draws in CSS pixels. @param {ImageBitmap | undefined} bitmap */
  drawImage(bitmap) {
    return drawImage(this.canvas, this.size, this.matrix, bitmap);
  }

  cancelGesture() {
    this.#press?.gesture.cancel?.();
    this.#press = null;
  }

  /** @param {MouseEvent} event */
  #getImagePosition({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return projectPoint(this.matrix.inverse(), [clientX - left, clientY - top]);
  }

  /** @param {PointerEvent} event */
  #handlePointerDown(event) {
    this.cancelGesture();
    this.canvas.setPointerCapture(event.pointerId);
    const start = this.#getImagePosition(event);
    const gesture = event.button === 0 ? this.#handlers.startGesture(start, event) : {};
    this.#press = { start, gesture, hasMoved: false };
  }

  /** @param {PointerEvent} event */
  #handlePointerMove(event) {
    const position = this.#getImagePosition(event);
    if (!this.#press) {
      this.canvas.style.cursor = this.#handlers.getCursor?.(position) ?? "grab";
      return;
    }
    const { start, gesture } = this.#press;
    this.#press.hasMoved ||= getDistance(position, start) * this.scale > DRAG_THRESHOLD;
    if (!this.#press.hasMoved) return;
    if (gesture.move) gesture.move(position);
    else this.matrix.translateSelf(position[0] - start[0], position[1] - start[1]);
    this.#handlers.redraw();
  }

  /** @param {PointerEvent} event */
  #handlePointerUp(event) {
    const press = this.#press;
    this.#press = null;
    if (press?.hasMoved) press.gesture.drop?.(this.#getImagePosition(event));
    else press?.gesture.click?.();
  }

  /** @param {WheelEvent} event */
  #handleWheel(event) {
    event.preventDefault();
    const scale = this.scale * Math.exp(-Math.max(-0.3, Math.min(event.deltaY / 300, 0.3)));
    const factor = Math.max(MIN_SCALE, Math.min(scale, MAX_SCALE)) / this.scale;
    const [x, y] = this.#getImagePosition(event);
    this.matrix.scaleSelf(factor, factor, 1, x, y);
    this.#handlers.redraw();
  }
}
