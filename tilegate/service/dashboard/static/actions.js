// A job's buttons. Each posts to its `data-post`, and `data-then` says what is done with the job that comes back.
"use strict";

(() => {
  const { address, api, say } = service;

  async function downloadSources(url) {
    say("Writing the C sources…", 0);
    let job = await api("POST", url);
    while (!job.finished) job = await api("GET", address(`v1/jobs/${job.id}`, { wait: 20 }));
    if (!job.artifacts.includes("sources.zip")) throw new Error(`There are no sources. ${job.summary || ""}`);
    say("");
    const href = address(`v1/jobs/${job.id}/artifacts/sources.zip`);
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  }

  async function act(button) {
    button.disabled = true;
    try {
      if (button.dataset.then === "download") await downloadSources(button.dataset.post);
      else {
        const job = await api("POST", button.dataset.post);
        if (button.dataset.then === "open") location.assign(address(`jobs/${job.id}`));
        else await live.refresh();
      }
    } catch (problem) {
      say(problem.message);
    }
    button.disabled = false;
  }

  addEventListener("click", (event) => {
    const button = event.target.closest("[data-post]");
    if (button) act(button);
  });
})();
