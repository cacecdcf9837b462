// The dialogs for the set-up, for names, and for finishing.

import { enqueueCommand, events, selectPoint, sendAction } from "./controller.js";
import { createElement, formatCount, getElement } from "./dom.js";
import { setTexts } from "./panels.js";
import { state } from "./state.js";

/** @param {string} id */
const getDialog = (id) => getElement(id, HTMLDialogElement);
/** @param {string} id */
const getInput = (id) => getElement(id, HTMLInputElement);
/** @param {string} id */
const splitNames = (id) =>
  getInput(id)
    .value.split(/[,;]/)
    .filter((name) => name.trim());

/** @param {string} id */
export function openDialog(id) {
  getDialog(id).querySelector(".error")?.replaceChildren();
  getDialog(id).showModal();
}

/**
 * Runs `command`, and shows its failure inside the dialog, which covers the page's message.
 * @param {string} id @param {() => Promise<unknown>} command
 */
function runInDialog(id, command) {
  const output = getDialog(id).querySelector(".error");
  enqueueCommand(async () => {
    output?.replaceChildren();
    await command().catch((error) => output?.replaceChildren(error.message));
  });
}

/** @param {string} id @param {() => Promise<unknown>} command */
function bindForm(id, command) {
  getDialog(id).onsubmit = (event) => {
    event.preventDefault();
    runInDialog(id, async () => {
      if (!getDialog(id).open) return; // a repeated submission
      await command();
      getDialog(id).close();
      getDialog(id).querySelector("form")?.reset();
    });
  };
}

/** Opens only if the server confirms that it has every action. */
export async function openFinishDialog() {
  await sendAction("finish");
  showOutcome();
  openDialog("finish");
}

function showOutcome() {
  const { frame } = state;
  const reviewedCount = frame.accepted + frame.corrected;
  const unreviewedCount = frame.total - reviewedCount - frame.discarded;
  const trainingCount = reviewedCount + (frame.train_on_unseen ? unreviewedCount : 0);
  setTexts({
    outcome: `${formatCount(reviewedCount, "frame")} reviewed, ${frame.discarded} discarded`,
    "train-unreviewed-text": `Also train on the ${formatCount(unreviewedCount, "unreviewed frame")}`,
    "training-note": `This trains on ${formatCount(trainingCount, "frame")}, with your corrections:`,
    command: frame.command,
    file: frame.file,
  });
  getInput("train-unreviewed").checked = frame.train_on_unseen;
  getElement("train-unreviewed-row").hidden = !unreviewedCount || frame.is_unlabeled;
}

export function openNamesDialog() {
  const { skeleton, species, species_ids } = state.frame;
  const landmarkRows = skeleton.ids.map((point, index) => {
    const row = createNameRow("rename_landmark", { point }, skeleton.names[index]);
    const onclick = (/** @type {MouseEvent} */ { detail }) =>
      detail < 2 && // the next row has moved under the pointer
      runInDialog("names", () => sendAction("remove_landmark", { point }).then(() => row.remove()));
    row.append(createElement("button", { type: "button", className: "bad", onclick }, "Remove"));
    return row;
  });
  const speciesRows = species_ids.map((id, index) =>
    createNameRow("rename_species", { species: id }, species[index]),
  );
  getElement("landmark-names").replaceChildren(...landmarkRows);
  getElement("species-names").replaceChildren(...speciesRows);
  openDialog("names");
}

/** @param {string} action @param {object} target @param {string} name */
function createNameRow(action, target, name) {
  const input = createElement("input", {
    defaultValue: name,
    ariaLabel: `Rename ${name}`,
    maxLength: 60,
  });
  input.onchange = () => {
    const { value } = input;
    runInDialog("names", async () => {
      try {
        await sendAction(action, { ...target, name: value });
        input.defaultValue = value;
      } catch (error) {
        input.value = input.defaultValue;
        if (!getDialog("names").open) openDialog("names");
        throw error;
      }
    });
  };
  return createElement("li", {}, input);
}

const geometry = getElement("setup-geometry", HTMLSelectElement);
geometry.onchange = () => {
  getInput("setup-landmarks").value = geometry.selectedOptions[0].dataset.landmarks ?? "";
  getElement("setup-landmarks-row").hidden = geometry.value !== "keypoints";
};
bindForm("setup", () => {
  const [landmarks, species] = ["setup-landmarks", "setup-species"].map(splitNames);
  return sendAction("setup", { setup: { geometry: geometry.value, landmarks, species } });
});
// Nothing can be labeled before the set-up, which another tab may also complete or undo.
const syncSetupDialog = () =>
  state.frame.needs_setup ? getDialog("setup").showModal() : getDialog("setup").close();
getDialog("setup").onclose = syncSetupDialog;
events.addEventListener("display", syncSetupDialog);

bindForm("landmark", async () => {
  await sendAction("landmark", { name: getInput("landmark-name").value });
  selectPoint(state.frame.skeleton.ids.length - 1);
});
bindForm("new-species", async () => {
  const previousIds = state.frame.species_ids;
  await sendAction("add_species", { name: getInput("species-name").value });
  state.speciesId = state.frame.species_ids.findLast((id) => !previousIds.includes(id));
  if (getDialog("names").open) openNamesDialog();
  else await sendAction("species", { fish: state.fishId, species: state.speciesId });
});
getElement("add-species").onclick = () => openDialog("new-species");
getInput("train-unreviewed").onchange = () => {
  const train = getInput("train-unreviewed").checked;
  runInDialog("finish", () => sendAction("unseen", { train }).finally(showOutcome));
};
