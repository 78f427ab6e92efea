// The dialog that shows where dropped files will go and what each is taken for, and then sends them.
"use strict";

(() => {
  const { address, api, say } = service;
  let dialog = null;
  let items = [];
  let sending = false;

  const part = (name) => dialog.querySelector(`[data-${name}]`);
  const field = (name) => dialog.querySelector("form").elements.namedItem(name);
  const copyOf = (name) => part(name).content.firstElementChild.cloneNode(true);

  // It is fetched when it is wanted, so that no other page pays for the list of projects.
  async function newDialog() {
    const made = (await service.page(document.body.dataset.upload)).querySelector("dialog");
    made.addEventListener("input", ({ target }) => target.type === "file" || showPlan());
    made.addEventListener("submit", send);
    made.addEventListener("cancel", (event) => sending && event.preventDefault());
    made.addEventListener("close", () => (items = []));
    made.querySelector("[data-close]").addEventListener("click", () => made.close());
    return document.body.appendChild(made);
  }

  async function offer(found) {
    try {
      const fresh = await found();
      if (!fresh.length) throw new Error("There are no files in that folder.");
      dialog ??= await newDialog();
      items = await uploadFiles.added(items, fresh);
      showFiles();
      if (!dialog.open) dialog.showModal();
    } catch (problem) {
      if (dialog?.open) part("problem").textContent = problem.message;
      else say(problem.message);
    }
  }

  function showFiles() {
    const roles = [...copyOf("row").querySelectorAll("option")].map((option) => option.value);
    const graphsFirst = items.toSorted((a, b) => roles.indexOf(a.role) - roles.indexOf(b.role));
    part("files").replaceChildren(...graphsFirst.map(rowOf));
    showPlan();
  }

  function rowOf(item) {
    const row = copyOf("row");
    row.querySelector("code").textContent = item.path;
    const select = Object.assign(row.querySelector("select"), { value: item.role, ariaLabel: `What ${item.path} is` });
    select.addEventListener("input", () => (item.role = select.value));
    return row;
  }

  // The choice "A new project" has no value, and brings out a field for its name.
  const isNewProject = () => field("project").selectedOptions[0].hasAttribute("data-new");
  const project = () => (isNewProject() ? field("new-project").value.trim() : field("project").value);

  function showPlan() {
    const jobs = uploadPlan.jobsOf(items);
    part("jobs").replaceChildren(...jobs.map(lineOf));
    part("no-graph").hidden = jobs.length > 0;
    part("naming").hidden = !isNewProject();
    part("problem").textContent = "";
    part("send").disabled = !jobs.length || !project() || jobs.some((job) => job.problem);
    const what = jobs.length ? ` ${uploadPlan.counted(jobs.length, "job")}` : "";
    part("send").firstElementChild.textContent = project() ? `Send${what} to ${project()}` : "Choose a project";
  }

  function lineOf(job) {
    const line = copyOf("job");
    line.querySelector("strong").textContent = job.name;
    line.querySelector(".faint").textContent = `with ${uploadPlan.contentsOf(job)}.`;
    line.querySelector(".bad").textContent = job.problem;
    return line;
  }

  function pairsOf(input) {
    const pairs = input.value.split(/[\s,]+/).filter(Boolean).map((pair) => pair.match(`^(.+)=(${input.dataset.pairs})$`));
    if (pairs.includes(null)) throw new Error(`${input.labels[0].textContent.trim()}: write each as in ${input.placeholder}.`);
    return Object.fromEntries(pairs.map(([, name, value]) => [name, value]));
  }

  function optionsOf() {
    const given = [...dialog.querySelectorAll("[data-options] [name]")].filter((input) => input.value.trim());
    const options = given.map((input) => [input.name, input.dataset.pairs ? pairsOf(input) : input.value.trim()]);
    return { project: project(), ...Object.fromEntries(options) };
  }

  async function send(event) {
    event.preventDefault();
    const made = [];
    sending = dialog.querySelector("fieldset").disabled = true;
    try {
      const options = optionsOf();
      for (const job of uploadPlan.jobsOf(items)) {
        part("send").firstElementChild.textContent = `Sending ${job.name}…`;
        made.push([job, await api("POST", address(job.route), uploadPlan.bodyOf(job, options))]);
      }
      dialog.close();
      location.assign(made.length === 1 ? address(`jobs/${made[0][1].id}`) : address("jobs", { project: options.project }));
    } catch (problem) {
      forget(made.map(([job]) => job));
      part("problem").textContent = (made.length ? `Sent ${uploadPlan.counted(made.length, "job")}, and then: ` : "") + problem.message;
    }
    sending = dialog.querySelector("fieldset").disabled = false;
  }

  // Take out the files that only these jobs needed, so that sending again does not make the jobs twice.
  function forget(sent) {
    const left = uploadPlan.jobsOf(items).slice(sent.length);
    const isIn = (jobs, item) => jobs.some((job) => job.items.includes(item));
    items = items.filter((item) => !isIn(sent, item) || isIn(left, item));
    showFiles();
  }

  const dragging = (on) => document.body.classList.toggle("dragging", on);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    dragging(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || dragging(false));
  addEventListener("drop", (event) => {
    dragging(false);
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (!sending) offer(() => uploadFiles.dropped(event.dataTransfer));
  });
  addEventListener("change", ({ target }) => {
    if (!target.matches("[type=file]") || !target.files.length) return;
    offer(() => uploadFiles.chosen(target.files));
    target.value = ""; // or choosing the same file again would be no change
  });
})();
