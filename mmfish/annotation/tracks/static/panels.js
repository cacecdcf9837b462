// Renders the text and the controls around the video.

import { createElement, formatCount, getElement } from "../../static/dom.js";
import { enableCommands, setField } from "../../static/editor.js";
import { getTrackColor } from "./overlay.js";
import { getFraction } from "./timeline.js";

/**
 * @import { Player } from "./player.js"
 * @import { Review } from "./review.js"
 */

const MAX_LISTED_TRACKS = 100; // those nearest in time to the displayed frame
let renderedListKey = "";

/** @param {Review} review @param {Player} player */
export function showTransport({ result }, { position, frame, isPlaying }) {
  const seconds = result.times[position].toFixed(2);
  const remainder = (Number(seconds) % 60).toFixed(2).padStart(5, "0");
  const time = `${Math.floor(Number(seconds) / 60)}:${remainder}`;
  getElement("time").textContent = result.hasTimes ? time : "";
  getElement("play").textContent = isPlaying ? "Pause" : "Play";
  setField("frame-index", frame);
}

/** @param {Review} review */
export function showPanels(review) {
  const { result, snapshot, selection, crossing, crossingIndex } = review;
  const total = result.crossings.length;
  const reviewedCount = total - snapshot.unreviewed.length;
  const isUnreviewed = snapshot.unreviewed.includes(crossingIndex ?? -1);
  const progress = total
    ? `${reviewedCount} of ${formatCount(total, "crossing")} reviewed`
    : "No doubtful crossings";
  getElement("crossing-count").textContent = getElement("outcome").textContent = progress;
  const confidence = crossing?.confidence?.toFixed(2);
  getElement("crossing").textContent = crossing
    ? `Frame ${crossing.frame}${confidence ? `, confidence ${confidence}` : ""}. ${isUnreviewed ? "Does each color stay on its fish?" : "Reviewed."}`
    : `${snapshot.unreviewed.length ? "Next plays the next doubtful crossing." : ""}`;

  const labels = selection.map((id) => {
    const label = createElement("span", {}, String(id));
    label.style.color = getTrackColor(id);
    return label;
  });
  const titles = [["Click a fish to select it"], ["Track ", labels[0]]];
  getElement("selection").replaceChildren(
    ...(titles[labels.length] ?? ["Tracks ", labels[0], " and ", labels[1]]),
  );
  const [isSingle, isPair] = [selection.length === 1, selection.length === 2];
  enableCommands({
    previousCrossing: total > 0,
    nextCrossing: total > 0,
    replay: crossing !== null,
    confirm: crossing !== null,
    swapAtCrossing: crossing !== null && isPair,
    swap: isPair,
    merge: isPair,
    split: isSingle,
    remove: isSingle,
    undo: snapshot.canUndo,
    redo: snapshot.canRedo,
    restore: snapshot.isEdited,
  });
  showTrackList(review);
  const { isCurrent, problem } = snapshot.tables;
  if (problem)
    showTableStatus("Tables not updated", `The actions are saved, but: ${problem}`, "bad");
  else if (isCurrent) showTableStatus("Saved", "Every table of the result is up to date.", "good");
  else
    showTableStatus("Updating tables…", "The actions are saved. The tables are being rewritten.");
}

/** @param {string} summary @param {string} detail */
export function showTableStatus(summary, detail, className = "muted") {
  Object.assign(getElement("tables"), { textContent: summary, title: detail, className });
  Object.assign(getElement("tables-detail"), { textContent: detail, className });
}

/** @param {Review} review */
function showTrackList(review) {
  const { spans, frame } = review.snapshot;
  const getTimeDistance = (/** @type {number[]} */ [id, first, last]) =>
    review.selection.includes(id) ? -1 : Math.max(first - frame, frame - last, 0);
  const listed = spans
    .toSorted((a, b) => getTimeDistance(a) - getTimeDistance(b))
    .slice(0, MAX_LISTED_TRACKS)
    .sort((a, b) => a[0] - b[0]);
  const note = listed.length < spans.length ? `, the nearest ${listed.length} listed` : "";
  getElement("track-count").textContent = formatCount(spans.length, "track") + note;
  // Replacing a button between its press and its release would lose the click.
  const key = JSON.stringify([listed, review.selection]);
  if (key === renderedListKey) return;
  renderedListKey = key;
  const buttons = listed.map(([id, first, last]) => {
    const bar = createElement("i");
    bar.style.marginLeft = `${100 * getFraction(review, first)}%`;
    bar.style.marginRight = `${100 * (1 - getFraction(review, last))}%`;
    const properties = {
      value: String(id),
      title: `Frames ${first} to ${last}`,
      ariaPressed: String(review.selection.includes(id)),
      onclick: () => review.toggleTrack(id),
    };
    const children = [createElement("b", {}, String(id)), createElement("span", {}, bar)];
    const button = createElement("button", properties, ...children);
    button.style.color = getTrackColor(id);
    return button;
  });
  getElement("tracks").replaceChildren(...buttons);
}
