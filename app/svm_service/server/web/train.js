// From a file to a model: choose it, check its label, and train.

import { BEST, QUICK, trainingChoices } from "./aims.js";
import { call, versionsIfAny } from "./api.js";
import { actions, button, card, el, filePicker, fill, quiet, reveal } from "./dom.js";
import { forecastChoices } from "./horizon.js";
import { jobList, train } from "./jobs.js";
import { clearPlaced, hint, isDoubt, notes, reporting, showBeside, warnings } from "./notices.js";
import { fileReading } from "./reading.js";
import { inQuotes, modelNameFor, namesOf, percent, purposeOf } from "./words.js";

// Returns the function that gives the view each time it is shown.
export function trainView() {
  const result = el("div.stack");
  let current = null;
  function choose(files, boundary = BEST) {
    current = trainingForm(files, boundary);
    fill(result, card(namesOf(files), current.form));
  }
  const useIris = reporting(result, async () => {
    const name = "iris-three-species.csv";
    choose([new File([(await call("GET", `examples/${name}`, { raw: true })).blob], name)], QUICK);
  });
  const zone = el(
    "div.drop",
    {},
    el("strong", {}, "Drop a table here"),
    quiet("CSV, Excel, Parquet, JSON, ARFF or LIBSVM, with one row for each example. Several files make one table."),
    actions(filePicker("Choose a file", choose, "primary"), button("Try the iris flowers", useIris)),
  );
  // On the whole window, so that a near miss does not make the browser open the file.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    if (zone.isConnected && event.dataTransfer.files.length) choose([...event.dataTransfer.files]);
  });
  const lead = quiet(
    "You get a support vector machine that is solved to a certified optimum, honestly scored and already being served.",
  );
  const heading = el("div", {}, el("h1", {}, "Train a model on your table"), lead);
  const view = el("div.stack", {}, heading, zone, result, jobList());
  return () => {
    current?.checkName();
    return view;
  };
}

function trainingForm(files, boundary) {
  const reading = fileReading(files);
  const choices = trainingChoices(modelNameFor(files[0].name), boundary, reading.job);
  const forecast = forecastChoices();
  const [doubts, order, taken, status, routine] = Array.from({ length: 5 }, () => el("div.stack"));
  const start = el("button.primary", { onpointerdown }, "Train");
  const state = el("span.quiet", { ariaLive: "polite" });
  const form = el(
    "form.stack",
    { onchange, onsubmit, noValidate: true }, // it is checked once the file has been read
    [reading.facts, reading.labelRow, forecast.view, doubts, order, taken, actions(start, state), status],
    [reading.columns, choices.view, reading.overrides, routine],
  );
  // A browser cannot point at an invalid field in a closed section.
  form.addEventListener("invalid", (event) => reveal(event.target), true);
  const checkName = () => sayIfTaken(choices.name, taken, form);
  choices.name.oninput = checkName;
  let refusal = null; // why the file cannot be trained on as it is read now
  let refreshed = null;
  let released = null;

  // To press Train ends an edit, which reads the file again. The button must not move before it is released.
  function onpointerdown() {
    released = new Promise((resolve) => {
      for (const end of ["pointerup", "pointercancel"])
        addEventListener(end, () => setTimeout(resolve), { once: true });
    });
  }

  function onchange({ target }) {
    if (forecast.view.contains(target)) return;
    if (!choices.view.contains(target) || reading.job.contains(target)) refresh();
    else if (target.name in choices.split()) applySplit();
  }

  function applySplit() {
    const split = choices.split();
    reading.splitBy(split);
    const time = reading.dateColumn();
    const message = `Will you predict dates after those in “${time}”? Then score it on the latest rows, or forecast.`;
    const isAsked = time !== undefined && !split.time && !reading.isForecast();
    fill(order, isAsked && hint({ message, options: { time, task: "forecast" } }, form));
  }

  const refresh = () => (refreshed = readAgain());

  async function readAgain() {
    fill(state, "Reading the file…");
    try {
      const preview = await reading.read((share) =>
        fill(state, `Reading the file… ${share < 1 ? percent(share) : ""}`),
      );
      await released;
      if (!preview) return;
      choices.offer(preview, reading.isForecast());
      forecast.offer(preview, reading.isForecast());
      applySplit();
      show(preview);
    } catch (error) {
      clearPlaced(form);
      fill(doubts);
      fill(state, button("Try again", refresh));
      showBeside((refusal = error), form, doubts);
    }
  }

  function show({ error, warnings: all }) {
    clearPlaced(form);
    const others = all.filter(
      ({ code }) =>
        code !== error?.code && code !== "column_dropped" && !(reading.isForecast() && code === "possible_leak"),
    );
    // Only the user can tell a placeholder from a value, and now is the time to say.
    const isLoud = (notice) => isDoubt(notice) || notice.code === "possible_placeholder";
    const lesser = others.filter((notice) => !isLoud(notice));
    fill(doubts, warnings(others.filter(isLoud), form, remedyFor));
    fill(routine, notes(lesser, "on this file", form));
    fill(state);
    refusal = error;
    if (error) showBeside(error, form, doubts);
    checkName();
  }

  function remedyFor({ code, columns, options = {} }) {
    if (code !== "possible_leak" || !("ignore" in options)) return null;
    function leaveOut() {
      reading.leaveOut(columns);
      return refresh();
    }
    return actions(button(`Leave out ${inQuotes(columns)}`, leaveOut, "wrapping"));
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (start.disabled) return;
    start.disabled = true;
    for (let awaited; awaited !== refreshed;) await (awaited = refreshed);
    clearPlaced(form);
    try {
      if (refusal) showBeside(refusal, form, doubts);
      else if (form.reportValidity())
        await train({ file: files, ...choices.chosen(), ...reading.chosen(), ...forecast.chosen() }, status);
    } catch (error) {
      fill(status);
      showBeside(error, form, status);
    }
    start.disabled = false;
  }

  refresh();
  return { form, checkName };
}

async function sayIfTaken(input, place, form) {
  const name = input.value;
  const items = await versionsIfAny(name);
  if (name !== input.value) return;
  const model = items.find(({ active }) => active) ?? items.at(-1);
  if (!model) return fill(place);
  const job = purposeOf(model).replace(/^./, (letter) => letter.toLowerCase());
  const message =
    `The name “${name}” is taken. Once served, the new version replaces version ${model.version}, ` +
    `which ${job} and is kept for a roll-back.`;
  fill(place, warnings([{ message, options: { model: null } }], form));
}
