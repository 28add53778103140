// Every model with its versions side by side, to promote or roll back.

import { call, everyItem, modelLink, modelPath } from "./api.js";
import { button, card, el, figure, fill, percent, quiet, reporting, table } from "./dom.js";

export const KERNELS = { linear: "Straight", rbf: "Curved (RBF)", poly: "Curved (polynomial)" };

export async function modelsView() {
  const models = await everyItem("models");
  const cards = await Promise.all(models.map(async ({ model }) => card(el("a", { href: modelLink(model) }, model), await versions(model))));
  const empty = el("div.drop", {}, el("strong", {}, "No models yet"), quiet(el("a", { href: "#/" }, "Train the first one"), " on a CSV file."));
  return el("div.stack", {}, el("h1", {}, "Models"), cards.length ? cards : empty);
}

export async function versions(name, afterPromoting) {
  const place = el("div.stack");
  const message = el("div");
  const promote = reporting(message, async (version) => {
    await call("PUT", `${modelPath(name)}/active`, { json: { version } });
    await (afterPromoting ?? draw)();
    fill(message, el("p.quiet", { role: "status" }, `Version ${version} is now being served.`));
    place.querySelector(".scroll").focus();
  });
  async function draw() {
    const items = (await everyItem(`${modelPath(name)}/versions`)).reverse();
    const active = items.find((item) => item.active)?.version ?? 0;
    const rows = items.map((item) => [
      el("a", { href: modelLink(name, item.version) }, `Version ${item.version}`),
      item.active ? el("span.badge", {}, "active") : button(item.version < active ? "Roll back" : "Promote", () => promote(item.version), "small"),
      item.accuracy === null ? "not scored" : percent(item.accuracy),
      KERNELS[item.kernel],
      figure(item.C),
      item.train_rows.toLocaleString("en"),
      new Date(item.created_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
    ]);
    fill(place, table(`Versions of ${name}`, ["Version", "Serving", "Accuracy", "Boundary", "C", "Rows", "Trained"], rows), message);
  }
  await draw();
  return place;
}
