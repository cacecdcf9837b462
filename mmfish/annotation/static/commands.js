// Binds commands to keys and to the buttons that have a `data-command` attribute.

import { createElement } from "./dom.js";

/**
 * @typedef {object} Command
 * @property {string[]} keys Such as "A", "Enter", "→" or "Ctrl+Z".
 * @property {() => unknown} run
 * @property {string} [help]
 * @property {boolean} [repeats] Whether key auto-repeat and each click of a double click run it.
 */

/** @type {Record<string, string>} */
const KEY_NAMES = { ArrowDown: "↓", ArrowUp: "↑", ArrowRight: "→", ArrowLeft: "←", " ": "Space" };

/**
 * @param {Record<string, Command>} commands
 * @param {(run: () => unknown) => void} enqueueCommand
 */
export function bindCommands(commands, enqueueCommand) {
  document.onkeydown = (event) => {
    const { key } = event;
    const target = /** @type {Element} */ (event.target);
    const controls = key === "Enter" || key === " " ? "select, input, button" : "select, input";
    // A control of a dialog that has just closed may still have the focus.
    const isForControl = target.matches(controls) && target.checkVisibility();
    if (event.altKey || isForControl || document.querySelector("dialog[open]")) return;
    let name = KEY_NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key);
    if (event.ctrlKey || event.metaKey)
      name = `Ctrl+${event.shiftKey && name === "Z" ? "Y" : name}`;
    const command = Object.values(commands).find(({ keys }) => keys.includes(name));
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || command.repeats) enqueueCommand(command.run);
  };
  // A clicked button would keep the focus and receive the next Enter.
  document.onmousedown = (event) => {
    if (/** @type {Element} */ (event.target).closest("button")) event.preventDefault();
  };
  for (const button of document.querySelectorAll("button")) {
    const command = commands[button.dataset.command ?? ""];
    if (!command) continue;
    // The second click of a double click would act on a frame or fish that was not yet displayed.
    button.onclick = ({ detail }) => {
      if (detail < 2 || command.repeats) enqueueCommand(command.run);
    };
  }
}

/** Fills a description list with the keys. @param {Element} list @param {Record<string, Command>} commands */
export function showKeys(list, commands) {
  for (const { keys, help } of Object.values(commands)) {
    if (!help) continue;
    const labels = keys.slice(0, 2).flatMap((key) => [" ", createElement("kbd", {}, key)]);
    list.append(createElement("dt", {}, ...labels), createElement("dd", {}, help));
  }
}
