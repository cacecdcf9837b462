// What the pointer does on the image: select, move, resize and draw.

import { getBoundingBox, getCorners, getDistance } from "../../static/canvas.js";
import { readOutline, readPlateSettings, readRulerName } from "./fields.js";
import { createEllipse, findShape, getHandles, isShapeHit, moveHandle } from "./geometry.js";
import { Plate } from "./plate.js";

/**
 * @import { Point } from "../../static/canvas.js"
 * @import { Gesture } from "../../static/viewport.js"
 * @import { Drawing } from "./drawing.js"
 * @import { Shape } from "./geometry.js"
 *
 * @typedef {Shape["type"] | "plate" | null} Tool
 */

export class Tools {
  /** @type {Tool} */
  tool = null;
  /** The points of a new shape that is not saved yet. @type {Point[] | null} */
  draft = null;
  /** @type {Plate | null} */
  plate = null;
  /** The points of the selected shape during a drag. @type {Point[] | null} */
  preview = null;
  #drawing;
  #enqueue;

  /** @param {Drawing} drawing @param {(command: () => unknown) => void} enqueue */
  constructor(drawing, enqueue) {
    this.#drawing = drawing;
    this.#enqueue = enqueue;
  }

  /** @returns {Shape[]} */
  get unsavedShapes() {
    const { tool, draft, plate } = this;
    if (plate) return plate.createWells(readPlateSettings());
    return draft && tool && tool !== "plate" ? [{ name: "", type: tool, points: draft }] : [];
  }

  get handles() {
    const { selected } = this.#drawing;
    const selectedHandles =
      selected && getHandles({ ...selected, points: this.preview ?? selected.points });
    return (
      this.plate?.handles ?? selectedHandles ?? (this.#isDrawnByClicks ? this.draft : null) ?? []
    );
  }

  get #isDrawnByClicks() {
    return this.tool === "line" || (this.tool !== "ruler" && readOutline() === "polygon");
  }

  /** Discards what is unsaved. The ruler tool is always active. @param {Tool} tool */
  selectTool(tool) {
    if (tool) this.#drawing.selectedIndex = -1;
    Object.assign(this, { draft: null, plate: null, preview: null });
    this.tool = this.#drawing.state.isRulers ? "ruler" : tool;
  }

  /** Saves the draft or the plate. A ruler remains a draft until it has a length. */
  async commitShapes() {
    const shapes = this.unsavedShapes;
    if (!shapes.length) return;
    if (!this.plate) shapes[0].name = this.tool === "ruler" ? readRulerName() : this.#createName();
    if (!shapes[0].name) return;
    try {
      await this.#drawing.addShapes(shapes);
      this.selectTool(null);
    } finally {
      this.draft = null;
    }
  }

  /** @param {Point} position @param {number} tolerance In image pixels. */
  findHandle(position, tolerance) {
    const distances = this.handles.map((handle) => getDistance(handle, position));
    return distances.indexOf(Math.min(...distances, tolerance));
  }

  /** @param {Point} start @param {number} tolerance In image pixels. @returns {Gesture} */
  startGesture(start, tolerance) {
    const { tool, plate } = this;
    const { selected, state } = this.#drawing;
    const handle = this.findHandle(start, tolerance);
    const selectShape = () =>
      this.#enqueue(() => {
        this.#drawing.selectedIndex = findShape(state.shapes, start, tolerance);
      });
    if (plate) return handle < 0 ? {} : { move: (target) => plate.moveHandle(handle, target) };
    if (selected && handle >= 0)
      return this.#dragSelected((to) => moveHandle(selected, handle, to));
    if (selected && isShapeHit(selected, start, tolerance)) {
      const movePoints = (/** @type {Point} */ [x, y]) =>
        selected.points.map((point) => [point[0] + x - start[0], point[1] + y - start[1]]);
      return { ...this.#dragSelected(movePoints), click: selectShape };
    }
    if (!tool) return { click: selectShape };
    if (tool === "ruler") return { ...this.#dragNewShape(start), click: selectShape };
    if (tool === "plate" || !this.#isDrawnByClicks) return this.#dragNewShape(start);
    const click = () => this.#enqueue(() => this.#addVertex(start, tolerance));
    return { ...(tool === "line" && !this.draft ? this.#dragNewShape(start) : {}), click };
  }

  /** A click on the first or last vertex, as in a double click, ends the shape. @param {Point} position @param {number} tolerance */
  async #addVertex(position, tolerance) {
    const draft = this.draft ?? [];
    const ends = [...draft.slice(0, 1), ...draft.slice(-1)];
    if (!ends.some((end) => getDistance(end, position) < tolerance))
      this.draft = [...draft, position];
    else if (draft.length > (this.tool === "line" ? 1 : 2)) await this.commitShapes();
  }

  /** @param {Point} start @returns {Gesture} */
  #dragNewShape(start) {
    const { tool } = this;
    const move = (/** @type {Point} */ end) => {
      const createOutline = readOutline() === "ellipse" ? createEllipse : getCorners;
      this.#drawing.selectedIndex = -1;
      if (tool === "plate") this.plate = new Plate(start, end, readPlateSettings());
      else if (tool === "line" || tool === "ruler") this.draft = [start, end];
      else this.draft = createOutline(getBoundingBox([start, end]));
    };
    const drop = () => this.#enqueue(() => tool !== "plate" && this.commitShapes());
    return { move, drop, cancel: () => this.selectTool(tool) };
  }

  /** @param {(target: Point) => Point[]} getPoints @returns {Gesture} */
  #dragSelected(getPoints) {
    const { selected } = this.#drawing;
    const cancel = () => {
      this.preview = null;
    };
    return {
      move: (target) => {
        this.preview = getPoints(target);
      },
      drop: (target) =>
        this.#enqueue(async () => {
          cancel();
          // A key press or a reload may have replaced the selection during the drag.
          if (this.#drawing.selected !== selected) return;
          await this.#drawing.changeSelected({ points: getPoints(target) });
        }),
      cancel,
    };
  }

  #createName() {
    const names = new Set(this.#drawing.state.shapes.map(({ name }) => name));
    let number = 1;
    while (names.has(`${this.tool} ${number}`)) number += 1;
    return `${this.tool} ${number}`;
  }
}
