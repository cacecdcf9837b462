// Renders the text and the controls around the image.

import { createElement, formatCount, getElement } from "../../static/dom.js";
import { enableCommands, setField } from "../../static/editor.js";
import { SHAPE_COLORS } from "./draw.js";
import { readOutline } from "./fields.js";

/**
 * @import { Drawing } from "./drawing.js"
 * @import { Tools } from "./tools.js"
 */

const TYPE_NAMES = {
  arena: "Arena",
  zone: "Zone",
  ignore: "Ignored region",
  line: "Counting line",
  ruler: "Ruler",
};
let renderedListKey = "";

/** Returns what to do next. @param {Drawing} drawing @param {Tools} tools */
export function getHint({ selected }, { tool, plate, draft }) {
  if (plate) {
    return "Drag the handles to the centers of the corner wells and to the rim of A1. Then add the wells.";
  }
  if (tool === "plate") return "Drag from the center of well A1 to the center of the last well.";
  if (tool === "ruler" && draft) return "Type the length of this line, and press Enter.";
  if (selected?.type === "line") return "The arrow shows direction 1. Reverse turns it around.";
  if (selected) return "Drag the shape or its handles. Zoom in to place them exactly.";
  if (tool === "ruler") return "Drag along the ruler, between two marks that are far apart.";
  if (tool === "line") return "Drag across the passage, or click each corner and then press Enter.";
  if (!tool) return "Choose what to draw, or click a shape to edit it.";
  return readOutline() === "polygon"
    ? "Click each corner, then the first one again."
    : "Drag from one corner to the opposite one.";
}

/** @param {string} selector @param {boolean} isVisible */
function setVisible(selector, isVisible) {
  for (const element of document.querySelectorAll(selector)) {
    element.toggleAttribute("hidden", !isVisible);
  }
}

/** @param {Drawing} drawing @param {Tools} tools */
export function showPanels(drawing, { tool, plate }) {
  const { selected, state } = drawing;
  const { position, frameCount, isRulers, progress, scale, problem } = state;
  setVisible("#tools, .regions-only", !isRulers);
  setVisible("#ruler", isRulers);
  setVisible("#plate", tool === "plate");
  setVisible("#selected", Boolean(selected));
  setVisible(".arena-only", selected?.type === "arena");
  setVisible(".line-only", selected?.type === "line");
  for (const button of getElement("tools").querySelectorAll("button")) {
    button.ariaPressed = String(button.dataset.command === tool);
  }
  enableCommands({
    undo: drawing.undoStack.length > 0,
    redo: drawing.redoStack.length > 0,
    commit: plate !== null,
    previous: position > 0,
    next: position < frameCount - 1,
  });
  getElement("position", HTMLInputElement).max = String(frameCount - 1);
  setField("position", position);
  const [, length, unit] = selected?.name.toLowerCase().match(/([\d.,]+)[\s_]*([cm]?m|in)/) ?? [];
  if (isRulers && length) {
    setField("ruler-length", length.replace(",", "."));
    getElement("ruler-unit", HTMLSelectElement).value = unit;
  }
  setField("shape-name", selected?.name);
  setField("shape-count", selected?.count);
  setField("shape-width", selected?.width_mm);

  const total = formatCount(state.shapes.length, isRulers ? "ruler" : "shape");
  const summary = progress
    ? `${progress[0]} of ${formatCount(progress[1], "image")} with a ruler`
    : total;
  const scaleText = scale?.toPrecision(5);
  const texts = {
    name: state.name,
    command: state.command,
    outcome: `Saved: ${summary}`,
    scale: problem ?? (scale ? `${scaleText} mm per pixel` : "No scale yet"),
    "position-text": `${position + 1} of ${frameCount}`,
    "selected-type": selected ? TYPE_NAMES[selected.type] : "",
    "shape-total": summary,
    "track-option": scale ? `To track at this image's scale, pass --mm-per-px ${scaleText}.` : "",
  };
  for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text;
  getElement("scale").className = problem ? "bad" : scale ? "good" : "muted";
  showShapeList(drawing);
}

/** @param {Drawing} drawing */
function showShapeList({ state, selectedIndex }) {
  const list = getElement("shapes");
  // Replacing a button between its press and its release would lose the click.
  if (state.version !== renderedListKey) {
    renderedListKey = state.version;
    const buttons = state.shapes.map(({ name, type }, index) => {
      const swatch = createElement("i");
      swatch.style.background = SHAPE_COLORS[type];
      const properties = { value: String(index), title: TYPE_NAMES[type] };
      return createElement("button", properties, swatch, createElement("span", {}, name));
    });
    list.replaceChildren(...buttons);
  }
  for (const [index, button] of [...list.children].entries()) {
    button.ariaPressed = String(index === selectedIndex);
  }
}
