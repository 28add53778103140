// Shows the view that the address names: #/, #/models, #/models/NAME/VERSION, #/history or #/keys.

import { button, el, fill, quiet } from "./dom.js";
import { historyView } from "./history.js";
import { keysView } from "./keys.js";
import { modelView } from "./model.js";
import { modelsView } from "./models.js";
import { problem } from "./notices.js";
import { trainView } from "./train.js";

const main = document.querySelector("main");
const VIEWS = {
  train: trainView(), // made once, so that a chosen file survives a look at the result
  models: (name, version) => (name ? modelView(decodeURIComponent(name), version, show) : modelsView()),
  history: historyView,
  keys: keysView,
};
let visits = 0;

async function show(event) {
  const visit = ++visits;
  const [, section, ...rest] = location.hash.split("/");
  const current = Object.hasOwn(VIEWS, section) ? section : "train";
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.dataset.view === current ? "page" : null;
  fill(main, quiet("Loading…"));
  let view;
  try {
    view = await VIEWS[current](...rest);
  } catch (error) {
    const retry = el("div.actions", {}, button("Try again", show));
    view = el("div.stack", {}, el("h1", {}, "This cannot be shown"), problem(error), retry);
  }
  if (visit !== visits) return;
  fill(main, view);
  for (const chart of Object.values(Chart.instances)) if (!chart.canvas.isConnected) chart.destroy();
  if (event) {
    main.focus();
    scrollTo(0, 0);
  }
}

addEventListener("hashchange", show);
show();
