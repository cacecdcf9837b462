// The client's copy of the file being edited, and this tab's undo history.

import { createImageLoader, getJson, postJson } from "../../static/http.js";

/**
 * @import { Shape } from "./geometry.js"
 *
 * @typedef {object} DrawingState
 * @property {number} position
 * @property {number} frameCount
 * @property {string} name
 * @property {boolean} isRulers
 * @property {string} version
 * @property {Shape[]} shapes
 * @property {string} command
 * @property {number[]} [progress] The number of images with a ruler, and of all images.
 * @property {number | null} [scale] In mm per pixel.
 * @property {string} [problem]
 *
 * @typedef {{start: number, deleteCount: number, shapes: Shape[]}} Edit As for `Array.splice`.
 */

const loadImage = createImageLoader(3);

export class Drawing {
  /** Incomplete until the first `load`. */
  state = /** @type {DrawingState} */ ({});
  /** @type {{bitmap?: ImageBitmap, problem?: string}} */
  image = {};
  /** The index of the selected shape, or -1. */
  selectedIndex = -1;
  /** @type {Edit[]} */
  undoStack = [];
  /** @type {Edit[]} */
  redoStack = [];

  /** @returns {Shape | undefined} */
  get selected() {
    return this.state.shapes[this.selectedIndex];
  }

  /** Shows another image, or reads the file again. @param {number} position */
  async load(position) {
    const [state, image] = await Promise.all([getJson(`shapes/${position}`), loadImage(position)]);
    // The indices of the history and of the selection do not apply to another file or version.
    if (state.version !== this.state.version) {
      Object.assign(this, { selectedIndex: -1, undoStack: [], redoStack: [] });
    }
    Object.assign(this, { state, image });
  }

  /** @param {Shape[]} shapes */
  addShapes(shapes) {
    return this.#applyEdit({ start: this.state.shapes.length, deleteCount: 0, shapes });
  }

  /** Changes the selected shape, or deletes it. @param {Partial<Shape> | null} changes */
  async changeSelected(changes) {
    if (!this.selected) return;
    const shapes = changes ? [{ ...this.selected, ...changes }] : [];
    await this.#applyEdit({ start: this.selectedIndex, deleteCount: 1, shapes });
  }

  /** Undoes or redoes one edit. @param {Edit[]} source @param {Edit[]} target */
  async revertEdit(source, target) {
    const edit = source.at(-1);
    if (!edit) return;
    target.push(await this.#sendEdit(edit));
    source.pop();
  }

  /** @param {Edit} edit */
  async #applyEdit(edit) {
    this.undoStack.push(await this.#sendEdit(edit));
    this.redoStack = [];
  }

  /** Returns the inverse edit. @param {Edit} edit @returns {Promise<Edit>} */
  async #sendEdit({ start, deleteCount, shapes }) {
    const { position, version, shapes: previous } = this.state;
    const imageSize = [this.image.bitmap?.width ?? 0, this.image.bitmap?.height ?? 0];
    const rounded = shapes.map((shape) => ({
      ...shape,
      points: shape.points.map((point) => point.map((value) => Number(value.toFixed(2)))),
    }));
    const request = { position, version, imageSize, start, deleteCount, shapes: rounded };
    this.state = await postJson("edit", request);
    this.selectedIndex = shapes.length === 1 ? start : -1;
    return {
      start,
      deleteCount: shapes.length,
      shapes: previous.slice(start, start + deleteCount),
    };
  }
}
