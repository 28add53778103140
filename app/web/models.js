// Every model with its versions side by side: promote, roll back, delete and import.

import { call, everyItem, modelLink, modelPath } from "./api.js";
import { button, card, el, field, filePicker, fill, more, nameInput, problem, quiet, reporting, table } from "./dom.js";
import { KERNELS, METRICS, figure, measured, moment, percent } from "./words.js";

export async function modelsView() {
  const models = await everyItem("models");
  const cards = await Promise.all(models.map(modelCard));
  const empty = el(
    "div.drop",
    {},
    el("strong", {}, "No models yet"),
    quiet(el("a", { href: "#/" }, "Train the first one"), " on a table."),
  );
  return el("div.stack", {}, el("h1", {}, "Models"), cards.length ? cards : empty, importer());
}

async function modelCard({ model }) {
  return card(el("a", { href: modelLink(model) }, model), await versions(model).catch(problem));
}

function importer() {
  const name = nameInput("");
  const message = el("div");
  const send = reporting(message, async (file) => {
    if (!name.reportValidity()) throw new Error("Give it a name first.");
    const { model, version } = await call("POST", `${modelPath(name.value)}/import`, {
      form: { file, activate: "never", weights: false },
    });
    location.hash = modelLink(model, version);
  });
  const hint = quiet("It becomes a new version of that name, which you can look at before you promote it.");
  return more(
    "Import a model from another service",
    hint,
    el("div.fields", {}, field("Import as", name), filePicker("Choose its file", send)),
    message,
  );
}

// `afterChange` redraws the page of one model, in place of this table alone.
export async function versions(name, afterChange) {
  const place = el("div.stack");
  const message = el("div");
  const promote = reporting(message, async (version) => {
    await call("PUT", `${modelPath(name)}/active`, { query: { weights: false }, json: { version } });
    await (afterChange ?? draw)();
    fill(message, el("p.quiet", { role: "status" }, `Version ${version} is now being served.`));
    place.querySelector(".scroll").focus();
  });
  const remove = reporting(message, async (version) => {
    if (
      !confirm(
        version ? `Delete version ${version} of ${name} for good?` : `Delete ${name} and all its versions for good?`,
      )
    )
      return;
    await call("DELETE", `${modelPath(name)}${version ? `/versions/${version}` : ""}`);
    const isGone = !version || place.querySelectorAll("tbody tr").length === 1;
    if (!isGone) await (afterChange ?? draw)();
    else if (afterChange) location.hash = "#/models";
    else place.closest(".card").remove();
  });
  async function draw() {
    const items = (await everyItem(`${modelPath(name)}/versions`)).reverse();
    const active = items.find((item) => item.active)?.version ?? 0;
    const columns = {
      Version: (item) => el("a", { href: modelLink(name, item.version) }, `Version ${item.version}`),
      Serving: (item) =>
        item.active
          ? el("span.badge", {}, "active")
          : button(item.version < active ? "Roll back" : "Promote", () => promote(item.version), "small"),
      Score: (item) =>
        item.metric_value === null
          ? "not scored"
          : `${METRICS[item.metric]} ${measured(item.metric, item.metric_value)}`,
      Predicts: (item) => (item.task === "anomaly" ? "odd rows" : item.target),
      Boundary: (item) => KERNELS[item.kernel],
      "Cost of a mistake (C)": (item) => figure(item.C),
      Threshold: (item) => (item.threshold ? percent(item.threshold) : ""),
      Rows: (item) => item.train_rows.toLocaleString("en"),
      File: (item) => item.source.file ?? "",
      Note: (item) => item.source.note ?? "",
      Made: (item) => moment(item.created_at),
      Remove: (item) => (item.active ? "" : button("Delete", () => remove(item.version), "small")),
    };
    const shown = Object.keys(columns).filter((heading) => items.some((item) => columns[heading](item) !== ""));
    const rows = items.map((item) => shown.map((heading) => columns[heading](item)));
    fill(
      place,
      table(`Versions of ${name}`, shown, rows),
      el(
        "div.actions",
        {},
        button("Delete the model", () => remove(), "small"),
      ),
      message,
    );
  }
  await draw();
  return place;
}
