// Helpers for the pages that use editor.css.

import { getElement } from "./dom.js";

/** @param {string} text */
export function showMessage(text, isError = false) {
  Object.assign(getElement("message"), { textContent: text, className: isError ? "bad" : "muted" });
}

/** @param {string} id */
export function showDialog(id) {
  getElement(id, HTMLDialogElement).showModal();
}

/** Disables the button of each command whose value is false. @param {Record<string, boolean>} flags */
export function enableCommands(flags) {
  for (const button of document.querySelectorAll("button")) {
    button.disabled = flags[button.dataset.command ?? ""] === false;
  }
}

/**
 * Calls `handleChange` for a valid new value, and releases the focus so that the keys work again.
 * @param {string} id Of an input or a select.
 * @param {(value: string) => void} handleChange
 */
export function bindField(id, handleChange) {
  const field = /** @type {HTMLInputElement} */ (getElement(id));
  field.onchange = () => {
    if (!field.reportValidity()) return;
    handleChange(field.value);
    if (field.type !== "number") field.blur(); // the arrows of a number field fire one event per step
  };
  // Buttons do not take the focus, so the new value would otherwise apply after their command.
  addEventListener(
    "pointerdown",
    ({ target }) => field.contains(/** @type {Node} */ (target)) || field.blur(),
    true,
  );
  field.onkeydown = ({ key }) => {
    if (key === "Enter" || key === "Escape") setTimeout(() => field.blur());
  };
}

/** Sets the value of an input, unless the user is typing in it. @param {string} id @param {unknown} value */
export function setField(id, value) {
  const field = getElement(id, HTMLInputElement);
  if (document.activeElement !== field) field.value = String(value ?? "");
}
