// Sends actions and displays their results. A change is displayed only after it has been saved.

import { getDistance } from "./canvas.js";
import { getElement } from "./dom.js";
import { drawFrame, getExtent } from "./draw.js";
import { clearPreview, getCursor, startGesture } from "./gestures.js";
import { createImageLoader, postJson } from "./http.js";
import { setTexts, showFish, showFrame, showMessage } from "./panels.js";
import { createCommandQueue } from "./queue.js";
import { getFish, getOrderedFish, state } from "./state.js";
import { Viewport } from "./viewport.js";

/** @import { Fish, Frame, Tool } from "./state.js" */

const DOUBLE_CLICK_MILLISECONDS = 500;
const tab = crypto.randomUUID();
const loadImage = createImageLoader(4); // the previous, current and next frames, and one more
const viewports = [createViewport("frame", false), createViewport("close-up", true)];

/** Dispatches "display" after each response is shown. */
export const events = new EventTarget();

export const enqueueCommand = createCommandQueue(async (error) => {
  clearPreview();
  if (state.frame) await showPosition().catch(() => displayFrame(state.frame));
  showMessage(error.message, true);
});

/** @param {string} id @param {boolean} isCloseUp */
function createViewport(id, isCloseUp) {
  let lastClick = { time: -Infinity, position: [0, 0] };
  const getView = () => ({ scale: viewport.scale, isCloseUp });
  /** @type {Viewport} */
  const viewport = new Viewport(getElement(id, HTMLCanvasElement), {
    redraw: redrawViewports,
    getCursor: (position) => (state.frame ? getCursor(position, getView()) : "wait"),
    startGesture(start, { timeStamp, clientX, clientY }) {
      if (!state.frame) return {};
      const { position } = state.frame;
      const submitEdit = (/** @type {string} */ action, /** @type {object} */ values) =>
        // A key press may have changed the frame since.
        enqueueCommand(() =>
          state.frame.position === position ? applyGesture(action, values) : clearPreview(),
        );
      const gesture = startGesture(start, getView(), { selectFish, submitEdit });
      // The second click of a double click would edit the next fish.
      const isRepeat =
        timeStamp - lastClick.time < DOUBLE_CLICK_MILLISECONDS &&
        getDistance(lastClick.position, [clientX, clientY]) < 4;
      const click = () => {
        lastClick = { time: timeStamp, position: [clientX, clientY] };
        if (!isRepeat) gesture.click?.();
      };
      return { ...gesture, click };
    },
  });
  return viewport;
}

function redrawViewports() {
  if (state.frame)
    for (const [index, viewport] of viewports.entries()) drawFrame(viewport, index > 0);
}

export function isPointerPressed() {
  return viewports.some((viewport) => viewport.isPressed);
}

/** @param {string} action @param {object} [values] */
export async function sendAction(action, values) {
  const { position, revision } = state.frame;
  setTexts({ saved: "Saving" });
  const frame = await postJson("action", { action, tab, position, revision, ...values }).catch(
    (error) => {
      setTexts({ saved: "Not saved" });
      throw error;
    },
  );
  setTexts({ saved: "Saved" });
  await displayFrame(frame);
}

/** Shows a frame as it is now; at the start, the first pending one. */
export async function showPosition(position = state.frame?.position) {
  await displayFrame(await postJson("action", { action: "show", tab, position }));
}

/** @param {string} action @param {{fish?: string, point?: string}} values */
async function applyGesture(action, values) {
  const isNew = action.startsWith("add");
  const pointIndex = state.frame.skeleton.ids.indexOf(values.point ?? "");
  const isPlacing = state.tool === "place" && !getFish(values.fish)?.points[pointIndex]?.[2];
  if (action.endsWith("segment"))
    setTexts({ hint: "Outlining. The first time, this loads the model." });
  const species = state.frame.species_ids.find((id) => id === state.speciesId);
  await sendAction(action, {
    species: species ?? state.frame.species_ids[getFish()?.species ?? 0],
    ...values,
  });
  const keepsTool = action === "add_segment" || (action === "add" && state.frame.is_unlabeled);
  if (!keepsTool && action !== "move" && action !== "box") state.tool = null;
  if (isNew) state.addedId = state.frame.fish.at(-1)?.id;
  const later = getOrderedFish().slice(state.order.indexOf(values.fish ?? "") + 1);
  const next = isPlacing ? later.find((fish) => !fish.crowd && !fish.points[pointIndex][2]) : null;
  selectFish(isNew ? state.addedId : (next?.id ?? values.fish), pointIndex);
  if (action !== "move" && action !== "box") fitFish();
}

/** @param {Frame} frame */
async function displayFrame(frame) {
  const { bitmap, problem } = await loadImage(frame.position);
  const previous = /** @type {Frame | null} */ (state.frame);
  const isNew = frame.position !== previous?.position || frame.needs_setup !== previous.needs_setup;
  const rank = isNew ? 0 : Math.max(state.order.indexOf(state.fishId ?? ""), 0);
  const pointId = previous?.skeleton.ids[state.point] ?? "";
  Object.assign(state, { frame, bitmap, point: frame.skeleton.ids.indexOf(pointId) });
  if (isNew) for (const viewport of viewports) viewport.cancelGesture();
  if (!isPointerPressed()) clearPreview();
  // The fish keep their order during edits, and added ones come last.
  const ids = frame.fish
    .toSorted((a, b) => getUncertainty(b) - getUncertainty(a))
    .map(({ id }) => id);
  state.order = [...new Set([...(isNew ? [] : state.order.filter((id) => getFish(id))), ...ids])];
  const isFilled = frame.is_prefilled && !previous?.is_prefilled;
  if (state.tool === "place" ? state.point < 0 : isNew || isFilled) {
    const isEmpty = frame.is_unlabeled && frame.status === "open" && !ids.length;
    if (state.tool !== "add_segment" || !isEmpty) state.tool = isEmpty ? "add" : null;
    state.point = -1;
  }
  showFrame(selectFish);
  const reason = problem ?? frame.problem;
  showMessage(
    reason && frame.status !== "discarded" ? `${reason} X discards the frame.` : "",
    true,
  );
  selectFish(
    isNew || !getFish() ? state.order[Math.min(rank, ids.length - 1)] : state.fishId,
    state.point,
  );
  if (isNew) fitViewports();
  events.dispatchEvent(new Event("display"));
  if (frame.next !== null) loadImage(frame.next);
}

/** @param {Fish} fish */
function getUncertainty({ crowd, warning, score }) {
  return crowd ? -1 : (warning ? 1 : 0) + 1 - (score ?? 1);
}

/** The only way to change the selection, so that the close-up shows the fish that commands edit. @param {string | undefined} id */
export function selectFish(id, point = -1) {
  const hasChanged = id !== state.fishId;
  state.fishId = id;
  if (state.tool !== "place") state.point = point;
  if (hasChanged) fitFish();
  showFish((index) => enqueueCommand(() => selectPoint(index)));
  redrawViewports();
}

/** Selecting a landmark that the fish lacks starts placing it. @param {number} index */
export function selectPoint(index) {
  Object.assign(state, { point: index, tool: getFish()?.points[index][2] ? null : "place" });
  selectFish(state.fishId, index);
}

/** @param {Tool | null} tool */
export function toggleTool(tool) {
  state.tool = tool === state.tool || (tool === "outline" && !getFish()) ? null : tool;
  state.addedId = undefined;
  for (const viewport of viewports) viewport.cancelGesture();
  showMessage("");
  selectFish(state.fishId);
}

/** A pressed viewport keeps its transform, or the dragged point would jump. */
function fitFish() {
  const [fish, [frameView, closeUp]] = [getFish(), viewports];
  if (!closeUp.isPressed) closeUp.fitBox(fish ? getExtent(fish) : [0, 0, ...state.frame.size], 0.3);
  if (fish && state.isZoomed && !frameView.isPressed) frameView.fitBox(getExtent(fish), 0.6);
  redrawViewports();
}

export function fitViewports() {
  viewports[0].fitBox([0, 0, ...state.frame.size], 0.005);
  fitFish();
}
