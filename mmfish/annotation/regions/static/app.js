// The regions page: connects the commands and the fields to the drawing, its tools and the view.

import { drawPoint, projectPoint } from "../../static/canvas.js";
import { bindCommands, showKeys } from "../../static/commands.js";
import { getElement } from "../../static/dom.js";
import { bindField, showDialog, showMessage } from "../../static/editor.js";
import { ConnectionError } from "../../static/http.js";
import { createCommandQueue } from "../../static/queue.js";
import { Viewport } from "../../static/viewport.js";
import { drawShape } from "./draw.js";
import { Drawing } from "./drawing.js";
import { readRulerName } from "./fields.js";
import { getHint, showPanels } from "./panels.js";
import { Tools } from "./tools.js";

/**
 * @import { Command } from "../../static/commands.js"
 * @import { Tool } from "./tools.js"
 */

const HIT_RADIUS = 8; // CSS pixels

const drawing = new Drawing();
const enqueueCommand = createCommandQueue(async (error) => {
  showMessage(error.message, true);
  if (error instanceof ConnectionError) return showStatus("Server stopped", "bad");
  if (!drawing.state.shapes) return;
  await drawing.load(drawing.state.position).catch(() => showStatus("Cannot read the file", "bad"));
  showPanels(drawing, tools);
  redraw();
});
const tools = new Tools(drawing, enqueue);
const viewport = new Viewport(getElement("frame", HTMLCanvasElement), {
  redraw,
  startGesture: (position) =>
    drawing.image.bitmap ? tools.startGesture(position, HIT_RADIUS / viewport.scale) : {},
  getCursor: (position) => {
    if (tools.findHandle(position, HIT_RADIUS / viewport.scale) >= 0) return "move";
    return tools.tool && !tools.plate ? "crosshair" : "grab";
  },
});

/** Runs `command` in turn, then renders its effect. @param {() => unknown} command */
function enqueue(command) {
  enqueueCommand(async () => {
    await command();
    const { problem } = drawing.image;
    showMessage(problem ?? getHint(drawing, tools), Boolean(problem));
    const isSaved = !tools.unsavedShapes.length;
    showStatus(isSaved ? "Saved" : "Not saved yet", isSaved ? "good" : "muted");
    showPanels(drawing, tools);
    redraw();
  });
}

/** @param {string} textContent @param {string} className */
function showStatus(textContent, className) {
  Object.assign(getElement("status"), { textContent, className });
}

function redraw() {
  const { matrix } = viewport;
  const context = viewport.drawImage(drawing.image.bitmap);
  for (const shape of drawing.state.shapes) {
    const isSelected = shape === drawing.selected;
    const points = (isSelected && tools.preview) || shape.points;
    drawShape(context, matrix, { ...shape, points }, isSelected);
  }
  for (const shape of tools.unsavedShapes) {
    context.setLineDash([5, 4]);
    drawShape(context, matrix, shape);
  }
  // Hollow, so that a handle does not hide the mark that it is placed on.
  for (const handle of tools.handles)
    drawPoint(context, projectPoint(matrix, handle), 6, "#fff", true);
}

function fitView() {
  const { bitmap } = drawing.image;
  if (bitmap) viewport.fitBox([0, 0, bitmap.width, bitmap.height], 0.02);
  redraw();
}

/** Keeps the zoom between images of one size. @param {number} position */
async function showImage(position) {
  const previous = drawing.image.bitmap;
  viewport.cancelGesture();
  await drawing.load(Math.max(0, Math.min(position, (drawing.state.frameCount ?? 1) - 1)));
  if (drawing.state.isRulers) tools.selectTool(null);
  const { bitmap } = drawing.image;
  if (bitmap?.width !== previous?.width || bitmap?.height !== previous?.height) fitView();
}

/** @param {Tool} tool */
function toggleTool(tool) {
  viewport.cancelGesture();
  drawing.selectedIndex = -1;
  tools.selectTool(tool === tools.tool ? null : tool);
}

function reverseLine() {
  const { selected } = drawing;
  return (
    selected?.type === "line" && drawing.changeSelected({ points: selected.points.toReversed() })
  );
}

async function applyRulerLength() {
  if (tools.draft) await tools.commitShapes();
  else if (readRulerName()) await drawing.changeSelected({ name: readRulerName() });
}

/** Reads the file again, so that the dialog describes what is saved. */
async function finishDrawing() {
  await tools.commitShapes();
  await drawing.load(drawing.state.position);
  showDialog("finish");
}

/** @type {Record<string, Command>} */
const regionCommands = {
  arena: { keys: ["A"], run: () => toggleTool("arena"), help: "Draw an arena" },
  zone: { keys: ["Z"], run: () => toggleTool("zone"), help: "Draw a zone" },
  ignore: { keys: ["I"], run: () => toggleTool("ignore"), help: "Draw an ignored region" },
  line: { keys: ["L"], run: () => toggleTool("line"), help: "Draw a counting line" },
  plate: { keys: ["W"], run: () => toggleTool("plate"), help: "Draw a plate of wells" },
  commit: {
    keys: ["Enter"],
    run: () => tools.commitShapes(),
    help: "End a polygon, line or plate",
  },
  reverse: { keys: ["F"], run: reverseLine, help: "Reverse the direction of a line" },
};
const stepImages = (/** @type {number} */ count) => showImage(drawing.state.position + count);
const undoEdit = () => drawing.revertEdit(drawing.undoStack, drawing.redoStack);
const redoEdit = () => drawing.revertEdit(drawing.redoStack, drawing.undoStack);
/** @type {Record<string, Command>} */
const commonCommands = {
  remove: {
    keys: ["D", "Delete"],
    run: () => drawing.changeSelected(null),
    help: "Delete the shape",
  },
  cancel: { keys: ["Escape"], run: () => toggleTool(null), help: "Cancel, or deselect" },
  undo: { keys: ["U", "Ctrl+Z"], run: undoEdit, help: "Undo" },
  redo: { keys: ["R", "Ctrl+Y"], run: redoEdit, help: "Redo" },
  previous: { keys: ["←"], run: () => stepImages(-1), help: "Previous image", repeats: true },
  next: { keys: ["→"], run: () => stepImages(1), help: "Next image", repeats: true },
  fit: { keys: ["0"], run: fitView, help: "Show the whole image" },
  finish: { keys: [], run: finishDrawing },
  help: { keys: ["?"], run: () => showDialog("help") },
};

/** @param {string} id @param {(value: string) => unknown} run */
function bindCommandField(id, run) {
  bindField(id, (value) => enqueue(() => run(value)));
}

enqueue(async () => {
  await showImage(0);
  const commands = { ...(drawing.state.isRulers ? {} : regionCommands), ...commonCommands };
  bindCommands(commands, enqueue);
  showKeys(getElement("keys"), commands);
  new ResizeObserver(fitView).observe(viewport.canvas);
  bindCommandField("position", (value) => showImage(Number(value)));
  bindCommandField("outline", () => tools.selectTool(tools.tool));
  bindCommandField("shape-name", (name) => drawing.changeSelected({ name }));
  bindCommandField("shape-count", (value) =>
    drawing.changeSelected({ count: Number(value) || undefined }),
  );
  bindCommandField("shape-width", (value) =>
    drawing.changeSelected({ width_mm: Number(value) || undefined }),
  );
  for (const id of ["ruler-length", "ruler-unit"]) bindCommandField(id, applyRulerLength);
  for (const name of ["rows", "columns", "outline", "count", "width"])
    bindField(`plate-${name}`, redraw);
  getElement("shapes").onclick = ({ target }) => {
    const button = /** @type {Element} */ (target).closest("button");
    if (!button) return;
    enqueue(() => {
      tools.selectTool(null);
      drawing.selectedIndex = Number(button.value);
    });
  };
});
