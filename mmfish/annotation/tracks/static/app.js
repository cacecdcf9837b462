// The tracks page: connects the commands to the review, the player and the views.

import { bindCommands, showKeys } from "../../static/commands.js";
import { getElement } from "../../static/dom.js";
import { bindField, showDialog, showMessage } from "../../static/editor.js";
import { ConnectionError, getJson } from "../../static/http.js";
import { createCommandQueue } from "../../static/queue.js";
import { Viewport } from "../../static/viewport.js";
import { drawTracks, sortTracksByDistance } from "./overlay.js";
import { showPanels, showTableStatus, showTransport } from "./panels.js";
import { Player } from "./player.js";
import { Review } from "./review.js";
import { bindTimeline, drawTimeline } from "./timeline.js";

/** @import { Command } from "../../static/commands.js" */

const POLL_MILLISECONDS = 1500; // for the edits of other tabs and the status of the tables
const CLOSE_UP_RADIUS = 3.5; // body lengths around a crossing
const REPLAY_SPEED = 0.5; // relative to the selected speed
const MIN_HIT_RADIUS = 16; // CSS pixels

const result = await getJson("result").catch((error) => {
  showMessage(error.message, true);
  return new Promise(() => {});
});
const review = new Review(result, () => {
  showPanels(review);
  redraw();
});
const player = new Player(review, redraw);
const viewport = new Viewport(getElement("frame", HTMLCanvasElement), {
  redraw,
  startGesture: (position) => ({ click: () => selectFishAt(position) }),
});
const enqueue = createCommandQueue(async (error) => {
  showMessage(error.message, true);
  await refreshReview();
});
const speedField = getElement("speed", HTMLSelectElement);
let isOverlayHidden = false;
let seekTarget = 0;
/** @type {string | undefined} */
let imageProblem;

function redraw() {
  const context = viewport.drawImage(player.image.bitmap);
  if (!isOverlayHidden) drawTracks(context, viewport.matrix, review, player.frame);
  if (player.image.problem !== imageProblem) showMessage(player.image.problem ?? "", true);
  imageProblem = player.image.problem;
  drawTimeline(review, player.frame);
  showTransport(review, player);
}

async function refreshReview() {
  await review.refresh(player.frame).catch((error) => {
    const summary = error instanceof ConnectionError ? "Server stopped" : "Error";
    showTableStatus(summary, error.message, "bad");
  });
}

/** Fits the current crossing, or else the whole frame. */
function fitView(crossing = review.crossing) {
  const radius = CLOSE_UP_RADIUS * result.bodyLength;
  const [width, height] = result.size;
  if (crossing && 2 * radius < Math.min(width, height)) {
    const { x, y } = crossing;
    viewport.fitBox([x - radius, y - radius, x + radius, y + radius], 0);
  } else viewport.fitBox([0, 0, width, height], 0.005);
  redraw();
}

/** @param {number[]} position */
function selectFishAt(position) {
  const [nearest] = sortTracksByDistance(review, player.frame, position);
  const radius = Math.max(result.bodyLength / 2, MIN_HIT_RADIUS / viewport.scale);
  if (nearest?.distance < radius) review.toggleTrack(nearest.id);
  else clearSelection();
}

function clearSelection() {
  review.selection = [];
  review.handleChange();
}

/** While the timeline is dragged, only the newest target is decoded. @param {number} frame */
function seekFrame(frame) {
  seekTarget = frame;
  enqueue(() => frame === seekTarget && player.seek(player.findPosition(frame)));
}

/** Playback runs outside the command queue, which would otherwise block. @param {() => Promise<unknown>} play */
function startPlayback(play) {
  play().catch((error) => showMessage(error.message, true));
}

async function togglePlayback() {
  if (player.isPlaying) return player.pause();
  if (player.position === result.frames.length - 1) await player.seek(0);
  startPlayback(() => player.play(Number(speedField.value)));
}

/** Plays through the current crossing, and returns to its frame. */
async function replayCrossing() {
  const { crossing } = review;
  if (!crossing) return;
  const margin = Math.ceil(result.trailFrames / 2);
  const start = Math.max(crossing.start, crossing.frame - 3 * result.trailFrames) - margin;
  await player.seek(player.findPosition(start));
  startPlayback(async () => {
    const stop = player.findPosition(crossing.stop + margin);
    const isComplete = await player.play(REPLAY_SPEED * Number(speedField.value), stop);
    if (isComplete) await player.seek(player.findPosition(crossing.frame));
  });
}

/** Forward, this skips reviewed crossings while any is unreviewed. @param {1 | -1} direction */
async function visitCrossing(direction) {
  const { crossings } = review.result;
  const key = /** @type {"frame" | "confidence"} */ (getElement("order", HTMLSelectElement).value);
  const order = [...crossings.keys()].sort(
    (a, b) => (crossings[a][key] ?? 0) - (crossings[b][key] ?? 0),
  );
  if (direction < 0) order.reverse();
  const start = order.indexOf(review.crossingIndex ?? -1) + 1;
  const candidates = [...order.slice(start), ...order.slice(0, start)];
  const unreviewed = new Set(direction > 0 ? review.snapshot.unreviewed : []);
  const index = candidates.find((other) => unreviewed.has(other)) ?? candidates[0];
  if (index === undefined) return;
  const { frame, x, y } = crossings[index];
  player.pause();
  await review.refresh(frame);
  const linked = [...review.tracks]
    .filter(([, detections]) => detections.some(({ crossing }) => crossing === index))
    .map(([id]) => id);
  const nearest = sortTracksByDistance(review, frame, [x, y]).map(({ id }) => id);
  review.selection = [...new Set([...linked, ...nearest])].slice(0, 2);
  review.crossingIndex = index;
  showPanels(review);
  fitView();
  await replayCrossing();
}

/** @param {string} action */
async function sendAction(action) {
  player.pause();
  showMessage(await review.sendAction(action, player.frame));
}

async function confirmCrossing() {
  if (review.snapshot.unreviewed.includes(review.crossingIndex ?? -1)) await sendAction("confirm");
  if (!review.crossing) return;
  await (review.snapshot.unreviewed.length ? visitCrossing(1) : finishReview());
}

async function swapAtCrossing() {
  await sendAction("swap_at_crossing");
  await replayCrossing();
}

/** Seeks the first (1) or last (2) frame of the selected track. @param {1 | 2} column */
async function seekTrackEnd(column) {
  const span = review.snapshot.spans.find(([id]) => id === review.selection.at(-1));
  if (span) await player.seek(player.findPosition(span[column]));
}

async function finishReview() {
  player.pause();
  await refreshReview();
  showDialog("finish");
}

function toggleOverlay() {
  isOverlayHidden = !isOverlayHidden;
  redraw();
}

/** @param {number} count */
function stepFrames(count) {
  return player.seek(player.position + count);
}

/** @type {Record<string, Command>} */
const commands = {
  play: { keys: ["Space"], run: togglePlayback, help: "Play or pause" },
  previousFrame: { keys: ["←"], run: () => stepFrames(-1), help: "Previous frame", repeats: true },
  nextFrame: { keys: ["→"], run: () => stepFrames(1), help: "Next frame", repeats: true },
  rewind: { keys: ["↓"], run: () => stepFrames(-30), help: "30 frames back", repeats: true },
  advance: { keys: ["↑"], run: () => stepFrames(30), help: "30 frames on", repeats: true },
  trackStart: { keys: ["["], run: () => seekTrackEnd(1), help: "Start of the selected track" },
  trackEnd: { keys: ["]"], run: () => seekTrackEnd(2), help: "End of the selected track" },
  nextCrossing: { keys: ["N"], run: () => visitCrossing(1), help: "Next unreviewed crossing" },
  previousCrossing: { keys: ["B"], run: () => visitCrossing(-1), help: "Previous crossing" },
  replay: { keys: ["V"], run: replayCrossing, help: "Replay the crossing" },
  confirm: { keys: ["A", "Enter"], run: confirmCrossing, help: "The crossing is correct" },
  swapAtCrossing: { keys: ["X"], run: swapAtCrossing, help: "Swap two ids at the crossing" },
  swap: { keys: ["S"], run: () => sendAction("swap"), help: "Swap two ids from this frame on" },
  split: { keys: ["P"], run: () => sendAction("split"), help: "Start a new track at this frame" },
  merge: { keys: ["M"], run: () => sendAction("merge"), help: "Merge two tracks" },
  remove: { keys: ["D"], run: () => sendAction("delete"), help: "Delete a whole track" },
  undo: { keys: ["U", "Ctrl+Z"], run: () => sendAction("undo"), help: "Undo" },
  redo: { keys: ["R", "Ctrl+Y"], run: () => sendAction("redo"), help: "Redo" },
  deselect: { keys: ["Escape"], run: clearSelection, help: "Deselect" },
  overlay: { keys: ["H"], run: toggleOverlay, help: "Hide or show the tracks" },
  fit: { keys: ["0"], run: () => fitView(null), help: "Show the whole frame" },
  restore: { keys: [], run: () => sendAction("restore") },
  finish: { keys: [], run: finishReview },
  help: { keys: ["?"], run: () => showDialog("help") },
};

enqueue(async () => {
  getElement("name").textContent = result.name;
  getElement("command").textContent = result.command;
  showKeys(getElement("keys"), commands);
  await player.seek(0);
  fitView();
  new ResizeObserver(() => fitView()).observe(viewport.canvas);
  bindCommands(commands, enqueue);
  bindTimeline(review, seekFrame);
  bindField("frame-index", (value) => seekFrame(Number(value)));
  bindField(
    "speed",
    (value) => player.isPlaying && startPlayback(() => player.play(Number(value))),
  );
  bindField("order", () => {
    review.crossingIndex = null;
    showPanels(review);
  });
  setInterval(() => {
    if (document.body.ariaBusy === "false" && !player.isPlaying) refreshReview();
  }, POLL_MILLISECONDS);
});
