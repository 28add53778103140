// API keys: making, listing and revoking them. It takes an admin key.

import { call, everyItem } from "./api.js";
import {
  actions,
  button,
  card,
  copyable,
  el,
  field,
  fields,
  fill,
  named,
  nameInput,
  quiet,
  select,
  stackedTable,
} from "./dom.js";
import { reporting, warnings } from "./notices.js";
import { moment } from "./words.js";

const ROLES = [
  ["predict", "Predict and send labels, but not open this page"],
  ["read", "Predict and read"],
  ["write", "Change models"],
  ["admin", "Everything, and keys"],
];

export async function keysView() {
  const list = el("div.stack");
  const message = el("div");

  async function draw() {
    const rows = (await everyItem("keys")).map(({ name, role, models, paths, created_at: made }) => [
      named(name),
      role,
      named(models.join(", ")),
      named(paths.join(", ")),
      moment(made),
      button(
        "Revoke",
        reporting(message, () => revoke(name)),
        "small",
      ),
    ]);
    const headings = ["Name", "Role", "Models", "Folders", "Made", "Actions"];
    fill(
      list,
      rows.length ? stackedTable("Keys", headings, rows) : quiet("There are only the keys in the service's settings."),
    );
  }

  async function revoke(name) {
    if (!confirm(`Revoke ${name}? Whatever uses it will stop working at once.`)) return;
    await call("DELETE", `keys/${encodeURIComponent(name)}`);
    await draw();
  }

  await draw();
  const cards = [el("section.card", {}, list, message), card("A new key", keyForm(draw))];
  return el("div.stack", {}, el("h1", {}, "Keys"), cards);
}

function keyForm(afterMaking) {
  const name = nameInput("");
  const role = select(ROLES);
  const models = el("input", { value: "*", required: true });
  const paths = el("input", { placeholder: "None" });
  const make = el("button.primary", {}, "Make the key");
  const result = el("div.stack");
  const failure = el("div"); // apart, so that it never replaces a key that is not copied yet
  const send = reporting(failure, async () => {
    const json = { name: name.value, role: role.value, models: models.value, paths: paths.value || undefined };
    const made = await call("POST", "keys", { json });
    fill(failure);
    fill(
      result,
      warnings([{ message: `Copy the key of ${made.name} now. It is not shown again.` }]),
      copyable(made.key),
      made.role === "predict" && quiet("It is for a program. To open this page, a key must at least read."),
    );
    name.value = "";
    await afterMaking();
  });
  async function onsubmit(event) {
    event.preventDefault();
    make.disabled = true;
    await send();
    make.disabled = false;
  }
  const controls = fields(
    field("Whose it is", name),
    field("It may", role),
    field("Models, such as sales-*", models),
    field("Source folders to train on", paths),
  );
  return el("form.stack", { onsubmit }, controls, actions(make), failure, result);
}
