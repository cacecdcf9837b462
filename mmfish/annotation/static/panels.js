// The panels around the two canvases.

import { createElement, getElement } from "./dom.js";
import { drawAlignedCrop } from "./draw.js";
import { getFish, getOrderedFish, HIDDEN, state, UNLABELED } from "./state.js";

const STATUS_TEXT = {
  open: "To review",
  draft: "Not accepted yet",
  corrected: "Corrected",
  accepted: "Accepted",
  discarded: "Discarded",
};
const ADD_HINTS = {
  axis: "Drag from a fish's head to its tail. Adjust its points in the close-up.",
  point: "Click each fish, or drag a box around it.",
  box: "Drag from one corner of a fish's box to the opposite corner.",
  outline: "Hold the button and draw around a fish.",
};
const THUMBNAIL_SIZE = [124, 62];
const MESSAGE_MILLISECONDS = 2000;
let messageTimer = 0;

/** Replaces the hint. An error stays until the next action, and other messages time out. @param {string} text */
export function showMessage(text, isError = false) {
  clearTimeout(messageTimer);
  Object.assign(getElement("message"), {
    textContent: text,
    hidden: !text,
    className: isError ? "error" : "",
  });
  if (text && !isError) messageTimer = setTimeout(() => showMessage(""), MESSAGE_MILLISECONDS);
}

/** @param {Record<string, string>} texts By element id. */
export function setTexts(texts) {
  for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text;
}

/** @param {string} command @param {Partial<HTMLButtonElement>} properties */
function updateButton(command, properties) {
  Object.assign(document.querySelector(`[data-command=${command}]`) ?? {}, properties);
}

/** @param {(id: string) => void} selectFish */
export function showFrame(selectFish) {
  const { frame, order } = state;
  const reviewedCount = frame.accepted + frame.corrected;
  const stripNote = `${order.length} fish, least certain first.${frame.draw_mode === "axis" ? " Each should face right." : ""}`;
  setTexts({
    position: `Frame ${frame.position + 1} of ${frame.total}`,
    name: frame.name,
    status: frame.is_prefilled ? "Prefilled" : STATUS_TEXT[frame.status],
    counts: `${reviewedCount} reviewed, ${frame.discarded} discarded, ${frame.total - reviewedCount - frame.discarded} to go`,
    "discard-label": frame.status === "discarded" ? "Restore" : "Discard",
    "strip-note": order.length ? stripNote : "No fish here. Accepting labels the frame as empty.",
  });
  getElement("status").className = frame.status;
  getElement("reviewed-bar").style.width = `${(100 * reviewedCount) / frame.total}%`;
  getElement("discarded-bar").style.width = `${(100 * frame.discarded) / frame.total}%`;
  updateButton("flip", { hidden: frame.skeleton.head === null });
  updateButton("undo", { disabled: !frame.undo });
  updateButton("redo", { disabled: !frame.redo });
  getElement("training").hidden = !frame.can_prefill;
  const options = [...frame.species, "New species…"].map((name) =>
    createElement("option", {}, name),
  );
  getElement("species").replaceChildren(...options);
  const thumbnails = getOrderedFish().map((fish, index) => {
    const canvas = createElement("canvas");
    drawAlignedCrop(canvas, THUMBNAIL_SIZE, fish);
    const species = frame.species.length > 1 ? frame.species[fish.species] : "";
    const note = fish.crowd ? "ignored" : `${fish.warning ? "?" : ""} ${species}`;
    const properties = {
      className: fish.warning ? "has-warning" : "",
      onclick: () => selectFish(fish.id),
    };
    return createElement(
      "button",
      properties,
      canvas,
      createElement("span", {}, `${index + 1} ${note}`),
    );
  });
  getElement("strip").replaceChildren(...thumbnails);
}

/** @param {(index: number) => void} selectPoint */
export function showFish(selectPoint) {
  const { frame, order } = state;
  const fish = getFish();
  const rank = order.indexOf(fish?.id ?? "");
  const title = `Fish ${rank + 1} of ${order.length}${fish?.score == null ? "" : `, score ${fish.score.toFixed(2)}`}`;
  setTexts({
    "fish-title": !fish ? "No fish" : fish.crowd ? "A region that training ignores" : title,
    warning: fish?.warning ?? "",
    hint: getHint(),
  });
  getElement("hint").className = state.tool ? "head" : "muted";
  Object.assign(getElement("species"), {
    hidden: !fish || fish.crowd,
    selectedIndex: fish?.species,
  });
  for (const tool of ["add", "add_region", "add_segment", "outline"]) {
    updateButton(tool, { ariaPressed: String(tool === state.tool) });
  }
  for (const command of ["flip", "remove", "ignore", "outline"])
    updateButton(command, { disabled: !fish });
  const thumbnails = [...getElement("strip").children];
  for (const [index, thumbnail] of thumbnails.entries())
    thumbnail.classList.toggle("current", index === rank);
  thumbnails[rank]?.scrollIntoView({ block: "nearest", inline: "nearest" });
  const { head, tail, names } = frame.skeleton;
  const items = (fish && !fish.crowd ? fish.points : []).map(([, , visibility], index) => {
    const note = createElement(
      "small",
      {},
      { [UNLABELED]: " place", [HIDDEN]: " hidden" }[visibility] ?? "",
    );
    const button = createElement(
      "button",
      { onclick: () => selectPoint(index) },
      names[index],
      note,
    );
    const classes = {
      head: index === head,
      tail: index === tail,
      unlabeled: !visibility,
      current: index === state.point,
    };
    for (const [name, isSet] of Object.entries(classes)) button.classList.toggle(name, isSet);
    return createElement("li", {}, button);
  });
  getElement("points").replaceChildren(...items);
}

function getHint() {
  const { frame, tool, point } = state;
  const [fish, name] = [getFish(), frame.skeleton.names[point]];
  const hasOutlines = frame.extent_fields.includes("outlines");
  if (frame.status === "discarded") return "This frame is discarded. X restores it.";
  if (state.areLabelsHidden) return "Labels are not shown. V shows them.";
  switch (tool) {
    case "add":
      return `${ADD_HINTS[frame.draw_mode]} ${frame.is_unlabeled ? "A accepts the frame once every fish is labelled." : "Esc cancels."}`;
    case "add_region":
      return "Drag a box around fish that are too unclear to label. Esc cancels.";
    case "add_segment":
      return "Click the body of a fish to add it with its outline. Esc stops.";
    case "outline":
      return `${hasOutlines ? "Draw around this fish" : "Drag this fish's box"}, or click it to outline it. Esc cancels.`;
    case "place":
      return fish?.points[point][2] === UNLABELED
        ? `Click on this fish's “${name}”. ↓ skips the fish, Esc stops.`
        : `Placing “${name}”: ↓ goes to the next fish, A to the next frame, Esc stops.`;
  }
  if (hasOutlines && fish && !fish.crowd && !fish.outline.length) {
    return "This fish has no outline, which masks need. O draws one.";
  }
  return "Drag a point or a handle to move it. Drag the image to pan, and scroll to zoom.";
}
