// What only served pages do: stay up to date, act on a job, and upload a graph. All of it goes through the API.
"use strict";

(() => {
  const one = (selector) => document.querySelector(selector);
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  let toastTimer;

  function say(text, seconds = 10) {
    one(".toast").textContent = text;
    clearTimeout(toastTimer);
    if (seconds) toastTimer = setTimeout(() => say("", 0), 1000 * seconds);
  }

  async function api(method, path, body) {
    const headers = { "X-CSRF-Token": one("meta[name=csrf]").content };
    const reply = await fetch(path, { method, body, headers }).catch(() => {
      throw new Error("The service did not answer.");
    });
    const answer = await reply.json().catch(() => ({}));
    if (!reply.ok) throw new Error(answer.detail || `The service answered ${reply.status}.`);
    return answer;
  }

  // The server renders the page again, and the parts that differ take the old ones' places.
  const served = new Map();

  async function refresh() {
    const reply = await fetch(location.href).catch(() => null);
    if (reply?.redirected) return location.reload(); // the token is no longer good
    const fresh = reply?.ok && (await reply.text().catch(() => null));
    for (const pulse of document.querySelectorAll(".pulse")) {
      pulse.classList.toggle("stale", !fresh);
      pulse.textContent = fresh ? "Live" : "Out of date: no answer from the service";
    }
    if (!fresh) return;
    const page = new DOMParser().parseFromString(fresh, "text/html");
    document.title = page.title;
    for (const part of page.querySelectorAll("[data-live]")) {
      const old = document.getElementById(part.id);
      if (old && served.get(part.id) !== part.outerHTML) replace(old, part);
    }
  }

  function replace(old, part) {
    const controls = (within) => [...within.querySelectorAll("a[href], button, input, summary, [tabindex]")];
    const focused = controls(old).indexOf(document.activeElement);
    const href = document.activeElement.getAttribute("href");
    const ticked = [...old.querySelectorAll("input:checked")].map((box) => box.value);
    served.set(part.id, part.outerHTML);
    old.replaceWith(part);
    for (const box of part.querySelectorAll("input[type=checkbox]")) box.checked = ticked.includes(box.value);
    const again = controls(part).find((each) => href && each.getAttribute("href") === href) || controls(part)[focused];
    if (focused >= 0) again?.focus({ preventScroll: true });
  }

  async function poll() {
    for (let part; (part = one("[data-every]")); ) {
      await pause(1000 * Number(part.dataset.every));
      if (!document.hidden) await refresh();
    }
  }

  // Events only say that something changed, so a burst of them costs one refresh.
  function follow(path) {
    const events = new EventSource(path);
    let [busy, behind] = [false, false];
    async function catchUp() {
      behind = true;
      if (busy) return;
      for (busy = true; behind; await pause(100)) {
        behind = false;
        await refresh();
      }
      busy = false;
    }
    for (const name of ["pass", "job", "end", "error"]) events.addEventListener(name, catchUp);
    events.addEventListener("end", () => events.close());
  }

  async function downloadSources(path) {
    say("Writing the C sources…", 0);
    let job = await api("POST", path);
    while (!job.finished) job = await api("GET", `/v1/jobs/${job.id}?wait=20`);
    if (!job.artifacts.includes("sources.zip")) throw new Error(`There are no sources. ${job.summary || ""}`);
    say("");
    Object.assign(document.createElement("a"), { href: `/v1/jobs/${job.id}/artifacts/sources.zip`, download: "" }).click();
  }

  async function act(button) {
    button.disabled = true;
    try {
      if (button.dataset.then === "download") await downloadSources(button.dataset.post);
      else {
        const job = await api("POST", button.dataset.post);
        if (button.dataset.then === "open") location.assign(`/jobs/${job.id}`);
        else await refresh();
      }
    } catch (problem) {
      say(problem.message);
    }
    button.disabled = false;
  }

  function optionsOf(form) {
    const given = [...(form ? new FormData(form) : [])].filter(([, value]) => typeof value === "string" && value.trim());
    const options = { project: document.body.dataset.project, ...Object.fromEntries(given) };
    if (options.dims) {
      const pairs = options.dims.trim().split(/[\s,]+/).map((pair) => pair.match(/^(.+)=(\d+)$/));
      if (pairs.includes(null)) throw new Error("Write sizes as NAME=N, such as batch=1 seq=128.");
      options.dims = Object.fromEntries(pairs.map(([, name, size]) => [name, Number(size)]));
    }
    if (options.precision) {
      const pairs = options.precision.trim().split(/[\s,]+/).map((pair) => pair.match(/^(.+)=(.+)$/));
      if (pairs.includes(null)) throw new Error("Write precisions as PASS=DTYPE, such as my-pass=float16.");
      options.precision = Object.fromEntries(pairs.map(([, name, dtype]) => [name, dtype]));
    }
    return options;
  }

  function partOf(file) {
    if (/\.npz$/i.test(file.name)) return /expected/i.test(file.name) ? "expected" : "inputs";
    if (/\.toml$/i.test(file.name)) return "target";
    return /\.(onnx|json)$/i.test(file.name) ? "graph" : "weights";
  }

  async function upload(files) {
    files.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })); // pairs inputs-K with expected-K
    const graphs = files.length === 1 ? files : files.filter((file) => partOf(file) === "graph");
    try {
      if (!graphs.length) throw new Error("None of these files is a graph. Its name must end in .onnx or .json.");
      const [options, jobs] = [optionsOf(one("#upload")), []];
      for (const graph of graphs) {
        say(`Sending ${graph.name}…`, 0);
        const body = new FormData();
        body.append("graph", graph);
        for (const file of files.filter((each) => !graphs.includes(each))) body.append(partOf(file), file);
        if (body.has("target")) delete options.target;
        body.append("options", JSON.stringify(options));
        jobs.push(await api("POST", "/v1/jobs", body));
      }
      location.assign(jobs.length === 1 ? `/jobs/${jobs[0].id}` : "/jobs");
    } catch (problem) {
      say(problem.message);
    }
  }

  function acceptDrops() {
    const dragging = (on) => document.body.classList.toggle("dragging", on);
    addEventListener("dragover", (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      dragging(true);
    });
    addEventListener("dragleave", (event) => event.relatedTarget || dragging(false));
    addEventListener("drop", (event) => {
      dragging(false);
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      upload([...event.dataTransfer.files]);
    });
  }

  addEventListener("click", (event) => {
    const button = event.target.closest("[data-post]");
    if (button) act(button);
  });
  addEventListener("change", ({ target }) => {
    if (!target.matches("#upload [type=file]") || !target.files.length) return;
    upload([...target.files]);
    target.value = ""; // or choosing the same file again would be no change
  });
  addEventListener("submit", (event) => {
    if (event.target.id === "upload") event.preventDefault();
    if (event.target.id === "compare" && new FormData(event.target).getAll("job").length !== 2) {
      event.preventDefault();
      say("Tick two jobs to compare them.");
    }
  });

  for (const part of document.querySelectorAll("[data-live]")) served.set(part.id, part.outerHTML);
  if (one("[data-events]")) follow(one("[data-events]").dataset.events);
  one("[data-scroll-end]")?.scrollTo({ left: 1e6 }); // the newest commit
  if (document.body.dataset.project) acceptDrops();
  poll();
})();
