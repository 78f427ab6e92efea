// The jobs that are ticked for comparing. The tab remembers them, so that the two may be on different pages of the list.
"use strict";

(() => {
  const tray = document.getElementById("ticked");
  const KEY = `tilegate-ticked-${service.proof()}`; // another sign-in may not see the same jobs
  let ticked = new Map(); // from a job's id to its label

  // Where storage is refused, the ticks last as long as the page.
  function recall() {
    try {
      ticked = new Map(JSON.parse(sessionStorage.getItem(KEY)));
    } catch {}
    show();
  }

  function remember() {
    try {
      sessionStorage.setItem(KEY, JSON.stringify([...ticked]));
    } catch {}
    show();
  }

  function tickBoxes() {
    for (const box of document.querySelectorAll("#compare [name=job]")) box.checked = ticked.has(box.value);
  }

  function show() {
    tickBoxes();
    tray.hidden = !ticked.size;
    tray.querySelector("[data-hint]").textContent = ["", "Tick one more, on any page of the list.", ""][ticked.size] ?? "Leave only two.";
    tray.querySelector("[data-jobs]").replaceChildren(...[...ticked].map(untickButton));
  }

  function untickButton([id, label]) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "small", ariaLabel: `Untick ${label}` });
    button.append(Object.assign(document.createElement("span"), { textContent: label }), "✕");
    button.addEventListener("click", () => {
      ticked.delete(id);
      remember();
    });
    return button;
  }

  addEventListener("change", ({ target }) => {
    if (!target.matches("#compare [name=job]")) return;
    if (target.checked) ticked.set(target.value, target.dataset.label);
    else ticked.delete(target.value);
    remember();
  });
  addEventListener("submit", (event) => {
    if (!event.target.matches("#compare, #ticked")) return;
    event.preventDefault();
    if (ticked.size !== 2) return service.say("Tick two jobs to compare them.");
    const query = [...ticked.keys()].map((id) => ["job", id]);
    ticked.clear();
    remember();
    location.assign(service.address("compare", query));
  });
  addEventListener("refreshed", tickBoxes);
  addEventListener("pageshow", recall);
})();
