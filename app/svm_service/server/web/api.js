// Calls to the public API. A refusal becomes an Error; a missing key is asked for.

export const hasKey = () => sessionStorage.getItem("key") !== null;
const signOut = document.getElementById("sign-out");
signOut.hidden = !hasKey();
signOut.onclick = () => {
  sessionStorage.removeItem("key");
  location.reload(); // which also forgets what the key has shown
};
let asking = null;
// The refusals that another key can overcome.
const WANTS_KEY = new Set(["unauthorized", "read_only_key", "predict_only_key", "admin_only", "model_not_allowed"]);

export const asError = ({ code, detail, options }) => Object.assign(new Error(detail), { code, options });
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// With `raw` it gives the body as a blob, and the headers. `quietly` never asks for a key.
export async function call(method, path, { query = {}, json, form, raw, quietly, ...transfer } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const url = given.length ? `${path}?${new URLSearchParams(given)}` : path;
  const body = form ? await formData(form) : json && JSON.stringify(json);
  const stored = sessionStorage.getItem("key");
  let key = stored;
  for (;;) {
    const reply = await send(method, url, body, key, transfer);
    const isProblem = reply.getResponseHeader("Content-Type")?.includes("problem+json");
    const { code, detail, options } = isProblem ? JSON.parse(await reply.response.text()) : {};
    // A key is kept only once it has worked, so a mistyped one costs nothing.
    if (key !== stored && !["unauthorized", "predict_only_key"].includes(code)) sessionStorage.setItem("key", key);
    signOut.hidden = !hasKey();
    if (reply.status < 300 && raw) return { blob: reply.response, header: (name) => reply.getResponseHeader(name) };
    if (reply.status < 300) return JSON.parse((await reply.response?.text()) || "null");
    const isOpenService = !key && code !== "unauthorized";
    if (quietly || isOpenService || !WANTS_KEY.has(code)) {
      const error = asError({ code, detail: detail ?? `The service answered with status ${reply.status}.`, options });
      throw Object.assign(error, { status: reply.status });
    }
    key = await (asking ??= askForKey(code, detail, key));
    const reason = code === "unauthorized" ? "This needs an API key. Try again to enter one." : detail;
    if (!key) throw Object.assign(new Error(reason), { status: reply.status });
  }
}

async function formData(fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    for (const part of [value].flat()) {
      if (part instanceof Blob) await checkUnchanged(part);
      if (part != null && part !== "") body.append(name, part);
    }
  }
  return body;
}

async function checkUnchanged(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error("The file has changed or moved since you chose it. Choose it again.");
  }
}

// fetch cannot report the progress of an upload.
function send(method, url, body, key, { onUpload, signal, timeout = 0 }) {
  return new Promise((resolve, reject) => {
    const cancelled = () => reject(new Error("The upload was cancelled."));
    if (signal?.aborted) return cancelled();
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "blob";
    request.timeout = timeout;
    if (key) request.setRequestHeader("Authorization", `Bearer ${key}`);
    if (typeof body === "string") request.setRequestHeader("Content-Type", "application/json");
    if (onUpload) request.upload.onprogress = (event) => onUpload(event.loaded / event.total);
    signal?.addEventListener("abort", () => request.abort());
    request.onload = () => resolve(request);
    request.onabort = cancelled;
    request.onerror = request.ontimeout = () =>
      reject(new Error("The service did not answer. Check that it is running."));
    request.send(body);
  });
}

function askForKey(code, detail, triedKey) {
  const dialog = document.querySelector("dialog");
  const form = dialog.querySelector("form");
  let reason = triedKey ? "That key was not accepted." : "It is kept in this tab until you close it or sign out.";
  if (code !== "unauthorized") reason = detail;
  if (code === "predict_only_key")
    reason = "That key is for programs that only predict. This page needs one that may read.";
  document.getElementById("key-reason").textContent = reason;
  form.reset();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      asking = null;
      resolve(dialog.returnValue && form.elements.key.value.trim());
    };
  });
}

export const modelPath = (name) => `models/${encodeURIComponent(name)}`;
export const modelLink = (name, version) => `#/${modelPath(name)}${version ? `/${version}` : ""}`;

// The description of a version, by default the active one.
export const describe = (name, version, settings) =>
  call("GET", modelPath(name), { query: { version, weights: false }, ...settings });

export const versionsOf = (name, settings) => everyItem(`${modelPath(name)}/versions`, settings);

export async function everyItem(path, settings) {
  const items = [];
  for (;;) {
    const page = await call("GET", path, { query: { limit: 1000, offset: items.length }, ...settings });
    items.push(...page.items);
    if (page.items.length < page.limit) return items;
  }
}

// Empty for a name that no model has.
export const versionsIfAny = (name) => (name ? versionsOf(name, { quietly: true }).catch(() => []) : []);
