// Decides what a press on the frame or the close-up does.

import { getBoundingBox, getCorners, getDistance } from "./canvas.js";
import { getExtent } from "./draw.js";
import { getHandles } from "./handles.js";
import { getFish, state, UNLABELED } from "./state.js";

/** @import { Point } from "./canvas.js" */
/** @import { Handle } from "./handles.js" */
/** @import { Fish } from "./state.js" */
/** @import { Gesture } from "./viewport.js" */

/**
 * @typedef {object} Editor
 * @property {(id: string | undefined, point?: number) => void} selectFish
 * @property {(action: string, values: object) => void} submitEdit Applies to the pressed frame.
 *
 * @typedef {{fish: Fish, point: number, handle?: Handle, position: Point}} Target
 * @typedef {{scale: number, isCloseUp: boolean}} View
 */

const HIT_RADIUS = 10; // CSS pixels around a keypoint or handle that select it
const PLACEMENT_MARGIN = 0.4; // fraction of a fish's size around it in which a landmark may lie
const MAX_LOOP_GAP = 0.6; // as in edits.py

/**
 * Returns the nearest keypoint or handle within HIT_RADIUS.
 * @param {Point} position @param {View} view
 */
function findTarget(position, { scale, isCloseUp }) {
  const { tool, fishId } = state;
  const isAdding = tool === "add" && (isCloseUp || fishId === state.addedId);
  if (state.areLabelsHidden || (tool && tool !== "place" && !isAdding)) return null;
  /** @type {Target | null} */
  let nearest = null;
  let minDistance = HIT_RADIUS / scale;
  for (const fish of state.frame.fish) {
    const isCurrent = fish.id === fishId;
    if (!isCurrent && (isCloseUp || isAdding)) continue;
    /** @type {Target[]} */
    const targets = [
      ...fish.points.flatMap((position, point) =>
        position[2] && !fish.crowd ? { fish, point, position } : [],
      ),
      ...(isCurrent ? getHandles(fish, scale) : []).map((handle) => ({
        fish,
        point: -1,
        handle,
        position: handle.position,
      })),
    ];
    for (const target of targets) {
      // The keypoints of the current fish take precedence.
      const distance =
        getDistance(target.position, position) * (isCurrent && !target.handle ? 1 : 1.5);
      if (distance < minDistance) [nearest, minDistance] = [target, distance];
    }
  }
  return nearest;
}

/** @param {Fish} fish @param {Point} position @param {number} padding */
function isNearFish(fish, [x, y], padding) {
  const [left, top, right, bottom] = getExtent(fish);
  return x > left - padding && x < right + padding && y > top - padding && y < bottom + padding;
}

/**
 * Among the fish whose boxes contain `position`, returns that with the nearest keypoint or center.
 * @param {Point} position @param {number} scale
 */
function findFishAt(position, scale) {
  const getAnchorDistance = (/** @type {Fish} */ { box, points }) => {
    const center = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
    const anchors = [center, ...points.filter((point) => point[2])];
    return Math.min(...anchors.map((anchor) => getDistance(anchor, position)));
  };
  return state.frame.fish
    .filter((fish) => isNearFish(fish, position, HIT_RADIUS / scale))
    .sort((a, b) => getAnchorDistance(a) - getAnchorDistance(b))
    .at(0);
}

/** @param {Point} position @param {View} view */
export function getCursor(position, view) {
  return findTarget(position, view) ? "move" : state.tool ? "crosshair" : "grab";
}

/** @param {Point} start @param {View} view @param {Editor} editor @returns {Gesture} */
export function startGesture(start, view, editor) {
  const { tool, frame } = state;
  const [current, target] = [getFish(), findTarget(start, view)];
  const select = () =>
    editor.selectFish(
      (target?.fish ?? findFishAt(start, view.scale) ?? current)?.id,
      target?.point,
    );
  if (frame.status === "discarded") return { click: select };
  if (tool === "place" && current?.points[state.point][2] === UNLABELED && !current.crowd) {
    // A click never edits another fish. One that is clearly on another fish selects it.
    const [left, top, right, bottom] = getExtent(current);
    const isNear =
      view.isCloseUp ||
      isNearFish(current, start, PLACEMENT_MARGIN * Math.max(right - left, bottom - top));
    const values = { fish: current.id, point: frame.skeleton.ids[state.point], to: start };
    const click =
      isNear || !findFishAt(start, view.scale) ? () => editor.submitEdit("move", values) : select;
    return { ...(target && dragTarget(target, start, editor)), click };
  }
  if (target) return { ...dragTarget(target, start, editor), click: select };
  if (!tool || tool === "place") return { click: select };
  const submitPath = (/** @type {string} */ action, /** @type {Point[]} */ path) =>
    editor.submitEdit(action, { fish: current?.id, path });
  if (tool === "add_segment") return { click: () => submitPath(tool, [start]) };
  let click = select;
  if (tool === "outline") click = () => submitPath("segment", [start]);
  if (tool === "add" && frame.draw_mode === "point") click = () => submitPath(tool, [start]);
  const path = [start];
  return {
    click,
    move(position) {
      path.push(position);
      state.draggedPath = getPreview(path);
    },
    drop: (position) => submitPath(tool, [...path, position]),
    cancel: clearPreview,
  };
}

/** @param {Target} target @param {Point} start @param {Editor} editor @returns {Gesture} */
function dragTarget({ fish, point, handle, position: origin }, start, editor) {
  const pointId = state.frame.skeleton.ids[point];
  const shift = (/** @type {Point} */ position) =>
    position.map((value, axis) => origin[axis] + value - start[axis]);
  return {
    move(position) {
      if (!state.draggedFish) editor.selectFish(fish.id, point);
      const corners = handle?.getCorners(shift(position));
      state.draggedFish = corners
        ? { ...fish, box: getBoundingBox(corners), corners: fish.corners && corners }
        : { ...fish, points: fish.points.with(point, [...shift(position), origin[2]]) };
    },
    drop(position) {
      if (handle)
        editor.submitEdit("box", { fish: fish.id, path: handle.getCorners(shift(position)) });
      else editor.submitEdit("move", { fish: fish.id, point: pointId, to: shift(position) });
    },
    cancel: clearPreview,
  };
}

/** Returns the line, rectangle or freehand path that the server will make of `path`. @param {Point[]} path */
function getPreview(path) {
  const { tool, frame } = state;
  const [start, end] = [path[0], path[path.length - 1]];
  if (tool === "add" && frame.draw_mode === "axis") return [start, end];
  const [left, top, right, bottom] = getBoundingBox(path);
  const isLoop = getDistance(start, end) < MAX_LOOP_GAP * Math.hypot(right - left, bottom - top);
  if (isLoop || (tool !== "add_region" && frame.extent_fields.includes("outlines"))) return path;
  return [...getCorners([...start, ...end]), start];
}

export function clearPreview() {
  state.draggedFish = state.draggedPath = null;
}
