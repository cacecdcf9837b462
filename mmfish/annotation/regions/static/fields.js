// Reads the settings of the tools from the side panel.

import { getElement } from "../../static/dom.js";

/** @param {string} id */
function readOption(id) {
  return getElement(id, HTMLSelectElement).value;
}

/** Returns undefined for an empty or invalid field. @param {string} id */
function readNumber(id) {
  const field = getElement(id, HTMLInputElement);
  return field.validity.valid && field.value ? field.valueAsNumber : undefined;
}

export function readOutline() {
  return readOption("outline");
}

/** @returns {import("./plate.js").PlateSettings} */
export function readPlateSettings() {
  return {
    rows: readNumber("plate-rows") ?? 1,
    columns: readNumber("plate-columns") ?? 1,
    isRound: readOption("plate-outline") === "Round",
    count: readNumber("plate-count"),
    width_mm: readNumber("plate-width"),
  };
}

/** Returns a label such as "ruler 100 mm". Without a length, it asks for one and returns "". */
export function readRulerName() {
  const length = readNumber("ruler-length");
  if (!length) getElement("ruler-length").focus();
  return length ? `ruler ${length} ${readOption("ruler-unit")}` : "";
}
