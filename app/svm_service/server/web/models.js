// Every model, and importing one.

import { call, everyItem, modelLink, modelPath, versionsIfAny } from "./api.js";
import { card, el, field, fields, filePicker, fill, more, nameInput, quiet } from "./dom.js";
import { problem, reporting } from "./notices.js";
import { versions } from "./versions.js";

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
  return card(el("a", { href: modelLink(model) }, model), await versions(model).catch((error) => problem(error)));
}

function importer() {
  const name = nameInput("");
  const message = el("div");
  name.oninput = async () => {
    const { value } = name;
    const { length } = await versionsIfAny(value);
    if (value === name.value)
      fill(message, length > 0 && quiet(`The name “${value}” is taken, so this becomes a further version of it.`));
  };
  const send = reporting(message, async ([file]) => {
    if (!name.reportValidity()) throw new Error("Give it a name first.");
    const { model, version } = await call("POST", `${modelPath(name.value)}/import`, {
      form: { file, activate: "never", weights: false },
    });
    location.hash = modelLink(model, version);
  });
  return more(
    "Import a model from another service",
    quiet("It becomes a new version of that name, which you can look at before you promote it."),
    fields(field("Import as", name), filePicker("Choose its file", send)),
    message,
  );
}
