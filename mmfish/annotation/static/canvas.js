// Geometry and drawing primitives. `matrix` maps image pixels to the CSS pixels of a canvas.

/** @typedef {number[]} Point x and y, optionally followed by other values */
/** @typedef {number[]} Box left, top, right and bottom */

/** @param {DOMMatrix} matrix @param {Point} point */
export function projectPoint(matrix, [x, y]) {
  return [matrix.a * x + matrix.c * y + matrix.e, matrix.b * x + matrix.d * y + matrix.f];
}

/** @param {Point} a @param {Point} b */
export function getDistance(a, b) {
  return Math.hypot(a[0] - b[0], a[1] - b[1]);
}

/** @param {Point[]} points @returns {Box} */
export function getBoundingBox(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

/** Returns the corners clockwise from the top left. @param {Box} box */
export function getCorners([left, top, right, bottom]) {
  return [left, right, right, left].map((x, index) => [x, index < 2 ? top : bottom]);
}

/**
 * Clears `canvas` and draws `bitmap`. The returned context draws in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number[]} size
 * @param {DOMMatrix} matrix @param {ImageBitmap | undefined} bitmap
 */
export function drawImage(canvas, size, matrix, bitmap) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  [canvas.width, canvas.height] = size.map((side) => Math.round(side * devicePixelRatio));
  context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(matrix));
  if (bitmap) context.drawImage(bitmap, 0, 0);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.lineJoin = context.lineCap = "round";
  return context;
}

/**
 * A dark border keeps the line visible on any background.
 * @param {CanvasRenderingContext2D} context @param {Point[]} points
 * @param {string} color @param {number} width
 */
export function drawLine(context, points, color, width, isClosed = false) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  if (isClosed) context.closePath();
  Object.assign(context, { strokeStyle: "#0007", lineWidth: width + 1.5 }).stroke();
  Object.assign(context, { strokeStyle: color, lineWidth: width }).stroke();
}

/**
 * @param {CanvasRenderingContext2D} context @param {Point} center
 * @param {number} radius @param {string} color
 */
export function drawPoint(context, [x, y], radius, color, isHollow = false) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { strokeStyle: "#000c", lineWidth: isHollow ? 3.5 : 2 }).stroke();
  Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: 1.5 });
  if (isHollow) context.stroke();
  else context.fill();
}

/**
 * Draws `text` centered above `position`.
 * @param {CanvasRenderingContext2D} context @param {Point} position
 * @param {string} text @param {string} color
 */
export function drawText(context, [x, y], text, color) {
  Object.assign(context, { font: "13px system-ui, sans-serif", textAlign: "center" });
  Object.assign(context, { strokeStyle: "#000", fillStyle: color, lineWidth: 3 });
  context.strokeText(text, x, y - 16);
  context.fillText(text, x, y - 16);
}
