// The commands of the label page.

import { bindCommands, showKeys } from "./commands.js";
import {
  enqueueCommand,
  fitViewports,
  selectFish,
  sendAction,
  showPosition,
  toggleTool,
} from "./controller.js";
import { openDialog, openFinishDialog, openNamesDialog } from "./dialogs.js";
import { getElement } from "./dom.js";
import { showMessage } from "./panels.js";
import { getFish, HIDDEN, state } from "./state.js";
import { controlTraining, pollTraining } from "./training.js";

/** @type {Record<string, import("./commands.js").Command>} */
const COMMANDS = {
  accept: { keys: ["A", "Enter"], help: "Accept the frame", run: () => decideFrame("accept") },
  discard: {
    keys: ["X"],
    help: "Discard the frame, or restore it",
    run: () => decideFrame("discard"),
  },
  flip: { keys: ["F"], help: "Flip head and tail", run: () => editFish("flip") },
  mirror: {
    keys: ["M"],
    help: "Swap left and right, or back and belly",
    run: () => editFish("mirror"),
  },
  nextFish: { keys: ["↓", "S"], help: "Next fish", run: () => stepFish(1), repeats: true },
  previousFish: { keys: ["↑", "W"], help: "Previous fish", run: () => stepFish(-1), repeats: true },
  next: {
    keys: ["→"],
    help: "Next frame, without a decision",
    run: () => stepFrame(1),
    repeats: true,
  },
  previous: { keys: ["←"], help: "Previous frame", run: () => stepFrame(-1), repeats: true },
  add: { keys: ["N"], help: "Add a fish by a drag", run: () => toggleTool("add") },
  add_segment: {
    keys: ["C"],
    help: "Add and outline a fish by a click",
    run: () => toggleTool("add_segment"),
  },
  remove: { keys: ["D"], help: "Delete the fish", run: () => editFish("remove") },
  outline: {
    keys: ["O"],
    help: "Draw the fish's outline or box again",
    run: () => toggleTool("outline"),
  },
  ignore: {
    keys: ["I"],
    help: "Too unclear: training ignores the fish",
    run: () => editFish("ignore"),
  },
  add_region: {
    keys: ["G"],
    help: "Draw a region that training ignores",
    run: () => toggleTool("add_region"),
  },
  hide: { keys: ["H"], help: "Mark the point hidden, or visible", run: () => markPoint() },
  unlabel: {
    keys: ["Delete", "Backspace"],
    help: "Remove the point",
    run: () => markPoint("unlabeled"),
  },
  landmark: { keys: ["L"], help: "Add a named landmark", run: () => openDialog("landmark") },
  names: { keys: ["E"], help: "Edit species and landmarks", run: openNamesDialog },
  undo: { keys: ["U", "Ctrl+Z"], help: "Undo", run: () => stepHistory("undo"), repeats: true },
  redo: { keys: ["R", "Ctrl+Y"], help: "Redo", run: () => stepHistory("redo"), repeats: true },
  zoom: { keys: ["Z"], help: "Zoom to the fish, and back", run: toggleZoom },
  toggleLabels: { keys: ["V"], help: "Show the image without labels", run: toggleLabels },
  train: {
    keys: ["T"],
    help: "Train, then prefill the next frames",
    run: () => state.frame.can_prefill && controlTraining("train"),
  },
  help: { keys: ["?"], help: "This help", run: () => openDialog("help") },
  stopTraining: { keys: [], run: () => controlTraining("stop_training") },
  cancel: { keys: ["Escape"], run: () => toggleTool(null) },
  finish: { keys: [], run: openFinishDialog },
};

/** @param {"accept" | "discard"} action */
async function decideFrame(action) {
  const { position, status } = state.frame;
  if (action === "discard" && status === "discarded") return sendAction("restore");
  if (action === "accept" && !state.bitmap)
    throw new Error("The image cannot be shown. X discards it.");
  await sendAction(action);
  if (state.frame.next === null) await openFinishDialog();
  else if (state.bitmap)
    showMessage(`${action === "accept" ? "Accepted" : "Discarded"} frame ${position + 1}`);
}

/** @param {string} action @param {object} [values] */
async function editFish(action, values) {
  if (getFish()) await sendAction(action, { fish: state.fishId, ...values });
}

/** @param {"unlabeled"} [visibility] By default, toggles between hidden and visible. */
async function markPoint(visibility) {
  const point = getFish()?.points[state.point];
  if (!point) return showMessage("Click a point first. D deletes the whole fish.");
  await editFish("mark", {
    point: state.frame.skeleton.ids[state.point],
    visibility: visibility ?? (point[2] === HIDDEN ? "visible" : "hidden"),
  });
}

/** @param {"undo" | "redo"} direction */
async function stepHistory(direction) {
  const action = state.frame[direction]?.replace("_", " ");
  await sendAction(direction);
  showMessage(`${direction === "undo" ? "Undid" : "Redid"}: ${action}`);
}

/** @param {number} step */
function stepFrame(step) {
  return showPosition(Math.max(state.frame.position + step, 0));
}

/** @param {number} step */
function stepFish(step) {
  const { order, fishId } = state;
  selectFish(order.at((order.indexOf(fishId ?? "") + step) % order.length));
}

function toggleZoom() {
  state.isZoomed = !state.isZoomed;
  fitViewports();
}

function toggleLabels() {
  state.areLabelsHidden = !state.areLabelsHidden;
  selectFish(state.fishId, state.point);
}

const speciesSelect = getElement("species", HTMLSelectElement);
speciesSelect.onchange = () => {
  const species = state.frame.species_ids[speciesSelect.selectedIndex];
  speciesSelect.blur();
  enqueueCommand(async () => {
    if (species) {
      state.speciesId = species;
      await editFish("species", { species });
    } else {
      selectFish(state.fishId); // resets the list, in case the dialog is cancelled
      openDialog("new-species");
    }
  });
};

bindCommands(COMMANDS, (run) => enqueueCommand(() => state.frame && run()));
showKeys(getElement("keys"), COMMANDS);
// Another tab may have changed the frame.
addEventListener("focus", () => enqueueCommand(() => showPosition().then(pollTraining)));
new ResizeObserver(() => state.frame && fitViewports()).observe(getElement("frame"));
enqueueCommand(async () => {
  await showPosition();
  await pollTraining();
  const { undo, redo, is_unlabeled } = state.frame;
  if (!undo && !redo && !is_unlabeled) openDialog("help");
});
