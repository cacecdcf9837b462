// The client's copy of the review: the constant result, and the identities around one frame.

import { postJson } from "../../static/http.js";

/**
 * @import { Point } from "../../static/canvas.js"
 * @import { Shape } from "../../regions/static/geometry.js"
 *
 * @typedef {object} Crossing `frame` is the first frame after its earliest doubtful link.
 * @property {number} frame
 * @property {number} start
 * @property {number} stop
 * @property {number} x
 * @property {number} y
 * @property {number | null} confidence
 *
 * @typedef {object} Result
 * @property {string} name
 * @property {string} command
 * @property {number[]} size
 * @property {number[]} frames The index of each frame, ascending.
 * @property {number[]} times In seconds; nominal unless `hasTimes`.
 * @property {boolean} hasTimes
 * @property {number} trailFrames
 * @property {number} bodyLength
 * @property {number[][]} edges
 * @property {number | null} head
 * @property {Crossing[]} crossings
 * @property {Shape[]} regions
 *
 * @typedef {object} Detection
 * @property {number} frame
 * @property {number} crossing The crossing that its link belongs to, or -1.
 * @property {Point} center
 * @property {(Point | null)[]} points
 *
 * @typedef {object} Snapshot
 * @property {number} revision
 * @property {number} frame `rows` covers twice `trailFrames` to each side of it.
 * @property {[number, number, number, ...number[]][]} rows Id, frame, crossing, center and points.
 * @property {number[][]} spans The id, first frame and last frame of each track.
 * @property {number[]} unreviewed Indices of crossings.
 * @property {boolean} isEdited
 * @property {boolean} canUndo
 * @property {boolean} canRedo
 * @property {{isCurrent: boolean, problem: string | null}} tables
 * @property {string} [message]
 */

export class Review {
  /** The detections near the displayed frame, by track id. @type {Map<number, Detection[]>} */
  tracks = new Map();
  /** At most two track ids. @type {number[]} */
  selection = [];
  /** @type {number | null} */
  crossingIndex = null;
  #tab = crypto.randomUUID();
  /** Incomplete until the first `loadFrame`. */
  snapshot = /** @type {Snapshot} */ ({ revision: 0, frame: -Infinity });

  /** @param {Result} result @param {() => void} handleChange */
  constructor(result, handleChange) {
    this.result = result;
    this.handleChange = handleChange;
  }

  get crossing() {
    return this.crossingIndex === null ? null : this.result.crossings[this.crossingIndex];
  }

  /** Loads the detections around `frame`, unless they are loaded. @param {number} frame */
  async loadFrame(frame) {
    if (Math.abs(frame - this.snapshot.frame) > this.result.trailFrames) await this.refresh(frame);
  }

  async refresh(frame = this.snapshot.frame) {
    this.#setSnapshot(await postJson("snapshot", { tab: this.#tab, frame }));
  }

  /** Applies an action to the selection, and returns its description. @param {string} action @param {number} frame */
  async sendAction(action, frame) {
    const { revision } = this.snapshot;
    const request = { tab: this.#tab, frame, action, revision, crossing: this.crossingIndex };
    const snapshot = await postJson("action", { ...request, tracks: this.selection });
    this.#setSnapshot(snapshot);
    return /** @type {string} */ (snapshot.message);
  }

  /** Deselects a selected track. Another becomes the first or else the second. @param {number} id */
  toggleTrack(id) {
    const others = this.selection.filter((other) => other !== id);
    this.selection = others.length < this.selection.length ? others : [...others.slice(0, 1), id];
    this.handleChange();
  }

  /** @param {Snapshot} snapshot */
  #setSnapshot(snapshot) {
    if (snapshot.revision < this.snapshot.revision) return; // overtaken by the reply to an action
    this.snapshot = snapshot;
    this.tracks = new Map();
    for (const [id, frame, crossing, ...values] of snapshot.rows) {
      const [center, ...points] = Array.from({ length: values.length / 2 }, (_, index) =>
        values[2 * index] === null ? null : values.slice(2 * index, 2 * index + 2),
      );
      if (!this.tracks.has(id)) this.tracks.set(id, []);
      if (center) this.tracks.get(id)?.push({ frame, crossing, center, points });
    }
    this.selection = this.selection.filter((id) => snapshot.spans.some(([other]) => other === id));
    this.handleChange();
  }
}
