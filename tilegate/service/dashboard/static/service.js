// What the scripts of a served page share: the service's addresses, its API, and a line of news for the user.
"use strict";

const service = (() => {
  let toastTimer;

  // The page says where the service is, so `path` has no leading slash.
  function address(path, query = []) {
    const fields = String(new URLSearchParams(query));
    return document.body.dataset.root + path + (fields && `?${fields}`);
  }

  function say(text, seconds = 10) {
    document.querySelector(".toast").textContent = text;
    clearTimeout(toastTimer);
    if (seconds) toastTimer = setTimeout(() => say("", 0), 1000 * seconds);
  }

  const proof = () => document.querySelector("meta[name=csrf]").content;

  async function ask(url, settings) {
    const reply = await fetch(url, settings).catch(() => {
      throw new Error("The service did not answer.");
    });
    if (reply.status === 401 || reply.redirected) {
      location.reload(); // which leads to signing in, and back
      throw new Error("You have been signed out.");
    }
    return reply;
  }

  async function api(method, url, body) {
    const reply = await ask(url, { method, body, headers: { "X-CSRF-Token": proof() } });
    const answer = await reply.json().catch(() => ({}));
    if (!reply.ok) throw new Error(answer.detail || `The service answered ${reply.status}.`);
    return answer;
  }

  async function page(url) {
    const reply = await ask(url);
    if (!reply.ok) throw new Error(`The service answered ${reply.status}.`);
    return new DOMParser().parseFromString(await reply.text(), "text/html");
  }

  return { address, api, page, proof, say };
})();
