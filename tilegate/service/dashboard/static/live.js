// Keeps a page up to date. The server renders it again, and each `data-live` part that differs replaces the old one.
"use strict";

const live = (() => {
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  const served = new Map();

  async function refresh() {
    const page = await service.page(location.href).catch(() => null);
    for (const pulse of document.querySelectorAll(".pulse")) {
      pulse.classList.toggle("stale", !page);
      pulse.textContent = page ? "Live" : "Out of date: no answer from the service";
    }
    if (!page) return;
    document.title = page.title;
    for (const part of page.querySelectorAll("[data-live]")) {
      const old = document.getElementById(part.id);
      if (old && served.get(part.id) !== part.outerHTML) replace(old, part);
    }
    dispatchEvent(new Event("refreshed"));
  }

  // The focus, and the folds that were opened, stay as the user left them.
  function replace(old, part) {
    const controls = (within) => [...within.querySelectorAll("a[href], button, input, summary, [tabindex]")];
    const focused = controls(old).indexOf(document.activeElement);
    const href = document.activeElement.getAttribute("href");
    const opened = [...old.querySelectorAll("details")].map((fold) => fold.open);
    served.set(part.id, part.outerHTML);
    old.replaceWith(part);
    part.querySelectorAll("details").forEach((fold, k) => (fold.open ||= opened[k]));
    const again = controls(part).find((each) => href && each.getAttribute("href") === href) || controls(part)[focused];
    if (focused >= 0) again?.focus({ preventScroll: true });
  }

  async function poll() {
    for (let part; (part = document.querySelector("[data-every]")); ) {
      await pause(1000 * Number(part.dataset.every));
      if (!document.hidden) await refresh();
    }
  }

  // Events only say that something changed, so a burst of them costs one refresh.
  function follow(url) {
    const events = new EventSource(url);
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

  for (const part of document.querySelectorAll("[data-live]")) served.set(part.id, part.outerHTML);
  for (const part of document.querySelectorAll("[data-events]")) follow(part.dataset.events);
  document.querySelector("[data-scroll-end]")?.scrollTo({ left: 1e6 }); // the newest commit
  poll();
  return { refresh };
})();
