// The service's warnings and errors: how loudly each is shown, and which control it points to.

import { inPageWords } from "./controls.js";
import { button, el, fill, more, quiet, reveal } from "./dom.js";
import { counted } from "./words.js";

const HARMLESS_REPEATS = 0.05; // of the held-out rows
// After these, a score flatters or the model is of little use. Other warnings are routine.
const DOUBTS = new Set([
  "possible_leak",
  "possible_group_leak",
  "duplicate_rows", // of versions that release 1 trained
  "training_rows",
  "class_too_small",
  "below_baseline",
  "flat_fit",
  "direction_opposed",
  "biased",
  "intervals_too_narrow",
  "never_sure",
  "class_never_predicted",
  "rare_class_missed",
  "several_labels",
  "numeric_classes",
  "far_target",
  "far_value",
  "rows_in_quotes",
  "several_tables",
  "formulas_not_calculated",
]);

export const isDoubt = ({ code, share = 1, options = {} }) =>
  (DOUBTS.has(code) && share >= HARMLESS_REPEATS) || (code === "looks_like_series" && !("horizon" in options)); // a forecast that has added several series up

// Each of these takes the `form` whose controls the notice may be about.
export const problem = (error, form) => el("p.problem", { role: "alert" }, sentence(error, form));

export const hint = (notice, form) => quiet(sentence(notice, form));

export const warnings = (notices, form, remedyFor) =>
  notices.length > 0 && el("ul.warnings", {}, itemsOf(notices, form, remedyFor));

export const notes = (notices, subject, form, remedyFor) =>
  notices.length > 0 &&
  more(`${counted(notices.length, "note")} ${subject}`, el("ul.notes", {}, itemsOf(notices, form, remedyFor)));

const itemsOf = (notices, form, remedyFor) =>
  notices.map((notice) => el("li", {}, sentence(notice, form), remedyFor?.(notice)));

// Shows an error next to the first control that it is about, or else at the end of `place`.
export function showBeside(error, form, place) {
  const message = problem(error, form);
  message.classList.add("placed");
  const [first] = controlsFor(error, form);
  const label = first?.control.closest("label");
  if (label) label.after(message);
  else if (first) first.control.before(message);
  else place.append(message);
  if (label) first.control.ariaInvalid = "true";
  reveal(message);
  message.scrollIntoView({ block: "nearest" });
}

export function clearPlaced(form) {
  for (const message of form.querySelectorAll(".placed")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

// An event handler that shows its failure in `place`.
export function reporting(place, action, form) {
  return async (...values) => {
    place.querySelector(":scope > .problem")?.remove();
    try {
      await action(...values);
    } catch (error) {
      fill(place, problem(error, form));
    }
  };
}

// A place that fills itself. If that fails, it shows why, and leaves the rest of the page standing.
export function loading(make) {
  const place = el("div.stack", {}, quiet("Loading…"));
  reporting(place, async () => fill(place, await make()))();
  return place;
}

function sentence(notice, form) {
  const links = controlsFor(notice, form).map((found, k) => [k ? ", " : " On this page: ", linkTo(found)]);
  return [inPageWords(notice.message), links];
}

// A control stands for the option of its name, and for those in its `data-options`. An advised value must be on offer.
function controlsFor({ options = {} }, form) {
  const found = new Map();
  for (const [name, value] of Object.entries(form ? options : {})) {
    const named = form.querySelectorAll(`[name="${CSS.escape(name)}"], [data-options~="${CSS.escape(name)}"]`);
    const control = [...named].find((own) => !own.closest("[hidden]"));
    if (!control || found.has(control)) continue;
    const isAdvised = (own) => own.value === value || own.value.split("&").includes(`${name}=${value}`);
    const choice = [...(control.options ?? [])].find(isAdvised);
    if (choice || value === null || !control.options) found.set(control, { control, choice });
  }
  return [...found.values()];
}

// It leads to the control, and makes the choice that was advised.
function linkTo({ control, choice }) {
  function follow() {
    reveal(control);
    control.focus();
    if (!choice) return;
    choice.selected = true;
    control.dispatchEvent(new Event("change", { bubbles: true }));
  }
  return button(choice ? `${control.dataset.title}: ${choice.text}` : control.dataset.title, follow, "link");
}
