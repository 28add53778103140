// Shows the view that the address names: #/, #/models, or #/models/NAME/VERSION.

import { button, el, fill, problem, quiet } from "./dom.js";
import { modelView } from "./model.js";
import { modelsView } from "./models.js";
import { trainView } from "./train.js";

const main = document.querySelector("main");
const training = trainView(); // kept, so that a chosen file survives a look at the result
let visits = 0;

async function show(event) {
  const visit = ++visits;
  const [, section, name, version] = location.hash.split("/");
  const current = section === "models" ? "models" : "train";
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.dataset.view === current ? "page" : null;
  let view = training;
  if (current === "models") {
    fill(main, quiet("Loading…"));
    try {
      view = name ? await modelView(decodeURIComponent(name), version, show) : await modelsView();
    } catch (error) {
      view = el("div.stack", {}, problem(error), el("div.actions", {}, button("Try again", show)));
    }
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
