// The state of the label page. Fish are identified by id, because other tabs change their rows.

/** @import { Box, Point } from "./canvas.js" */

/**
 * @typedef {object} Fish
 * @property {string} id
 * @property {Point[]} points x, y and visibility
 * @property {Box} box As labeled if `has_box`, and otherwise around the other geometry.
 * @property {boolean} has_box
 * @property {Point[][]} outline
 * @property {Point[] | null} corners Of the rotated box.
 * @property {number | null} score
 * @property {number} species
 * @property {boolean} crowd
 * @property {string | null} warning
 *
 * @typedef {object} Skeleton
 * @property {string[]} ids
 * @property {string[]} names
 * @property {number[][]} edges
 * @property {number | null} head
 * @property {number | null} tail
 *
 * @typedef {object} Frame The result of `ReviewSession.apply_action`.
 * @property {number} position
 * @property {number | null} next The next pending position.
 * @property {string} revision
 * @property {string} name
 * @property {number[]} size
 * @property {"open" | "draft" | "corrected" | "accepted" | "discarded"} status
 * @property {boolean} is_prefilled
 * @property {string | null} problem
 * @property {Fish[]} fish
 * @property {Skeleton} skeleton
 * @property {string[]} species
 * @property {string[]} species_ids
 * @property {"axis" | "point" | "box" | "outline"} draw_mode
 * @property {string[]} extent_fields
 * @property {boolean} is_unlabeled
 * @property {boolean} needs_setup
 * @property {boolean} can_prefill
 * @property {string | null} undo
 * @property {string | null} redo
 * @property {number} total
 * @property {number} accepted
 * @property {number} corrected
 * @property {number} discarded
 * @property {boolean} train_on_unseen
 * @property {string} command
 * @property {string} file
 *
 * @typedef {"add" | "add_region" | "add_segment" | "outline" | "place"} Tool
 */

export const UNLABELED = 0;
export const HIDDEN = 1;

export const state = {
  /** Null only until the first response, before which no command runs. */
  frame: /** @type {Frame} */ (/** @type {unknown} */ (null)),
  bitmap: /** @type {ImageBitmap | undefined} */ (undefined),
  /** The ids of the frame's fish, least certain first. */
  order: /** @type {string[]} */ ([]),
  fishId: /** @type {string | undefined} */ (undefined),
  /** The fish that was added last, which stays editable while more are added. */
  addedId: /** @type {string | undefined} */ (undefined),
  /** The index of the selected landmark, or -1. */
  point: -1,
  /** The stored name of the species that new fish get. */
  speciesId: /** @type {string | undefined} */ (undefined),
  tool: /** @type {Tool | null} */ (null),
  /** A fish with the change that a drag would make. */
  draggedFish: /** @type {Fish | null} */ (null),
  /** The shape that a drag would draw. */
  draggedPath: /** @type {Point[] | null} */ (null),
  isZoomed: false,
  areLabelsHidden: false,
};

export function getFish(id = state.fishId) {
  return state.frame.fish.find((fish) => fish.id === id);
}

/** Returns the frame's fish in `state.order`. */
export function getOrderedFish() {
  return state.order.flatMap((id) => getFish(id) ?? []);
}
