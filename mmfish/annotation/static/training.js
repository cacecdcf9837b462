// Starts background training, and follows it until its model can prefill frames.

import { enqueueCommand, isPointerPressed, sendAction, showPosition } from "./controller.js";
import { getElement } from "./dom.js";
import { getJson } from "./http.js";
import { setTexts, showMessage } from "./panels.js";
import { state } from "./state.js";

const POLL_MILLISECONDS = 1000;
let pollTimer = 0;
let wasRunning = false;

/** @param {"train" | "stop_training"} action */
export async function controlTraining(action) {
  await sendAction(action);
  wasRunning = action === "train";
  await pollTraining();
}

export async function pollTraining() {
  clearTimeout(pollTimer);
  /** @type {{progress: number | null, problem: string | null}} */
  const { progress, problem } = await getJson("training");
  const [isRunning, hasEnded] = [progress !== null, wasRunning && progress === null];
  wasRunning = isRunning;
  getElement("train").hidden = isRunning;
  getElement("stop-training").hidden = !isRunning;
  setTexts({ "training-progress": `${Math.floor(100 * (progress ?? 0))}%` });
  if (isRunning) pollTimer = setTimeout(schedulePoll, POLL_MILLISECONDS);
  if (!hasEnded) return;
  // Labels that the user is looking at are not replaced.
  if (!problem && !state.frame.fish.length && !isPointerPressed()) await showPosition();
  showMessage(problem ?? "The model is ready, and prefills the unreviewed frames.", !!problem);
}

/** A poll that waited behind a failed command would be dropped, and polling would end with it. */
function schedulePoll() {
  if (document.body.ariaBusy === "true") pollTimer = setTimeout(schedulePoll, POLL_MILLISECONDS);
  else enqueueCommand(pollTraining);
}
