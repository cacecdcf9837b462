// Shows one frame at a time. The image and the frame index always change together.

import { createImageLoader } from "../../static/http.js";

/** @import { Review } from "./review.js" */

const MAX_CACHE_PIXELS = 2 ** 26; // 256 MB of bitmaps
const PREFETCH_COUNT = 3;
const MAX_DISPLAY_RATE = 30; // frames per second; faster playback skips frames
const MAX_FRAME_SECONDS = 0.5; // so that a time lapse plays too

export class Player {
  /** The displayed frame, as an index into `result.frames`. */
  position = 0;
  /** @type {{bitmap?: ImageBitmap, problem?: string}} */
  image = {};
  isPlaying = false;
  /** Incremented to cancel the running playback or seek. */
  #generation = 0;
  #review;
  #loadImage;

  /** @param {Review} review @param {() => void} handleChange */
  constructor(review, handleChange) {
    const [width, height] = review.result.size;
    this.#review = review;
    this.#loadImage = createImageLoader(2 * PREFETCH_COUNT + MAX_CACHE_PIXELS / (width * height));
    this.handleChange = handleChange;
  }

  get frame() {
    return this.#review.result.frames[this.position];
  }

  /** Returns the position of the first frame from index `frame` on, else the last. @param {number} frame */
  findPosition(frame) {
    const { frames } = this.#review.result;
    const position = frames.findIndex((other) => other >= frame);
    return position < 0 ? frames.length - 1 : position;
  }

  pause() {
    this.#generation += 1;
    this.isPlaying = false;
    this.handleChange();
  }

  /** Pauses at `position`, clamped to the clip. @param {number} position */
  async seek(position) {
    this.#generation += 1;
    this.isPlaying = false;
    await this.#showFrame(Math.max(0, Math.min(position, this.#review.result.frames.length - 1)));
  }

  /** Plays to `stop`, and returns false if it was interrupted. @param {number} speed */
  async play(speed, stop = Infinity) {
    const { frames, times } = this.#review.result;
    const last = Math.min(stop, frames.length - 1);
    const rate = (frames.length - 1) / (times[frames.length - 1] - times[0]);
    const stride = Math.max(1, Math.round((speed * rate) / MAX_DISPLAY_RATE));
    const generation = ++this.#generation;
    this.isPlaying = true;
    this.handleChange();
    try {
      for (let dueTime = performance.now(); this.position < last;) {
        const next = Math.min(this.position + stride, last);
        for (let count = 0; count <= PREFETCH_COUNT; count++) {
          this.#loadImage(frames[Math.min(next + count * stride, last)]);
        }
        const seconds = Math.min((times[next] - times[this.position]) / speed, MAX_FRAME_SECONDS);
        // If decoding is too slow, playback slows down instead of catching up later.
        dueTime = Math.max(dueTime + 1000 * seconds, performance.now());
        await this.#showFrame(next, dueTime);
        if (generation !== this.#generation) return false;
      }
      return true;
    } finally {
      if (generation === this.#generation) this.pause();
    }
  }

  /** @param {number} position */
  async #showFrame(position, dueTime = 0) {
    const generation = this.#generation;
    const frame = this.#review.result.frames[position];
    const image = await this.#loadImage(frame);
    if (generation === this.#generation) await this.#review.loadFrame(frame);
    const delay = dueTime - performance.now();
    if (delay > 0) await new Promise((resolve) => setTimeout(resolve, delay));
    if (generation !== this.#generation) return;
    Object.assign(this, { position, image });
    this.handleChange();
  }
}
