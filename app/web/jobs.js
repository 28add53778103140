// Training jobs: sending one, following it, and the list of the latest. They live in the service, not in the page.

import { asError, call, modelLink } from "./api.js";
import { button, card, el, fill, problem, quiet, reporting } from "./dom.js";

const IN_FLIGHT_BYTES = 16 * 2 ** 20; // so much may already have arrived, whatever the progress says
const isUnfinished = (job) => job.status === "queued" || job.status === "running";
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const resultLink = (job) =>
  el("a", { href: modelLink(job.model, job.version) }, `version ${job.version} of ${job.model}`);

// Shows progress in `status`, and opens the new version if the user is still looking at that.
export async function train(form, status) {
  const bar = el("progress", { value: 0, ariaLabel: "Training progress" });
  const stage = el("span", { role: "status" }, "uploading");
  const upload = new AbortController();
  let isCancelled = false;
  let job = null;
  const cancel = button("Cancel", () => {
    isCancelled = true;
    cancel.disabled = true;
    // An upload that may be complete is not dropped: its job would start unseen.
    if (!job && (1 - bar.value) * form.file.size > IN_FLIGHT_BYTES) upload.abort();
  });
  const reason = el("div.quiet");
  fill(status, el("div.working", {}, stage, bar, cancel), reason);
  job = await call("POST", "train", { form, signal: upload.signal, onUpload: (share) => (bar.value = share) });
  while (isUnfinished(job)) {
    stage.textContent = job.progress.stage;
    bar.value = job.progress.fraction;
    fill(reason, job.waiting_for && `Waiting for: ${job.waiting_for}`);
    try {
      job = await (isCancelled
        ? call("POST", `jobs/${job.id}/cancel`)
        : call("GET", `jobs/${job.id}`, { query: { wait: 0.25 } }));
    } catch (error) {
      if (error.code === "job_finished") job = await call("GET", `jobs/${job.id}`);
      else if (error.status < 500) throw error;
      else await pause(1000);
    }
  }
  if (job.error) throw asError(job.error);
  if (job.status === "cancelled") return fill(status, quiet("Training was cancelled."));
  fill(status, quiet(isCancelled ? "Too late to cancel: it had already made " : "Trained ", resultLink(job), "."));
  if (job.comparison) sessionStorage.setItem(modelLink(job.model, job.version), JSON.stringify(job.comparison));
  if (status.isConnected && !isCancelled) location.hash = modelLink(job.model, job.version);
}

export function jobList() {
  const list = el("ul.jobs");
  const message = el("div");
  const view = card("Jobs", list, message);
  view.hidden = true;
  const lines = new Map(); // kept between polls, so that a button is not replaced under a finger
  async function poll() {
    const filters = [{ limit: 5 }, { status: "running" }, { status: "queued" }];
    const asks = filters.map((query) => call("GET", "jobs", { query, quietly: true }));
    const found = (await Promise.all(asks)).flatMap((page) => page.items);
    found.sort((a, b) => b.created_at.localeCompare(a.created_at));
    const jobs = new Map(found.map((job) => [job.id, job]));
    if ([...jobs.keys()].join() !== [...lines.keys()].join()) {
      lines.clear();
      for (const job of jobs.values()) lines.set(job.id, jobLine(job, message));
      fill(
        list,
        [...lines.values()].map(({ line }) => line),
      );
    }
    for (const job of jobs.values()) lines.get(job.id).update(job);
    view.hidden = !jobs.size;
  }
  async function keepPolling() {
    if (view.isConnected && !document.hidden) await poll().catch(() => pause(3000));
    setTimeout(keepPolling, 1000);
  }
  setTimeout(keepPolling); // once the view is on the page
  return view;
}

function jobLine({ id, model, file }, message) {
  const state = el("span.state");
  const time = el("span.quiet");
  const bar = el("progress", { ariaLabel: `Progress of ${model}` });
  const stop = button(
    "Stop",
    reporting(message, () => call("POST", `jobs/${id}/cancel`)),
    "small",
  );
  let shown = "";
  function update(job) {
    bar.value = job.progress.fraction;
    bar.hidden = stop.hidden = !isUnfinished(job);
    const seconds = (new Date(job.finished_at ?? Date.now()) - new Date(job.started_at ?? job.created_at)) / 1000;
    time.textContent = `${Math.max(0, Math.round(seconds))} s`;
    const text = stateOf(job);
    if (text !== shown) fill(state, outcomeOf(job) ?? text);
    shown = text;
  }
  return { line: el("li", {}, el("strong", { title: file ?? "" }, model), state, bar, time, stop), update };
}

function stateOf(job) {
  if (job.waiting_for) return `Waiting for: ${job.waiting_for}`;
  return isUnfinished(job) ? job.progress.stage : job.status;
}

function outcomeOf(job) {
  if (job.version) return resultLink(job);
  return job.error && problem(asError(job.error), null);
}
