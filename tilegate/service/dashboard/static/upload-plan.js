// Groups an upload's items into jobs: one for each graph, and one for all the snapshots.
// A job is {name, route, folder, items}, with a `problem` if it cannot be sent.
"use strict";

const uploadPlan = (() => {
  const { folderOf } = uploadFiles;
  const WORDS = { snapshots: "snapshot", weights: "weights file", inputs: "input set", expected: "expected set", target: "target file" };

  const withRole = (items, role) => items.filter((item) => item.role === role);
  const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

  function sharedFolder(items) {
    let folder = folderOf(items[0].path);
    while (!items.every(({ path }) => path.startsWith(folder))) folder = folderOf(folder.slice(0, -1));
    return folder;
  }

  function longest(jobs, length) {
    const most = Math.max(...jobs.map(length));
    return jobs.filter((job) => length(job) === most);
  }

  // A file goes with the graphs of the nearest folder that holds it, and with all if there is none.
  // Among those, `mlp-inputs.npz` goes only with `mlp.onnx`.
  function ownersOf(item, jobs) {
    const near = longest(jobs, ({ folder }) => (item.path.startsWith(folder) ? folder.length : -1));
    const stemOf = (job) => job.items[0].file.name.replace(/\.[^.]*(\.gz)?$/, "");
    const isNamedFor = (stem) => item.file.name.startsWith(stem) && /^[-_.]/.test(item.file.name.slice(stem.length));
    return longest(near, (job) => (isNamedFor(stemOf(job)) ? stemOf(job).length : -1));
  }

  function problemOf({ items }) {
    const [inputs, expected] = [withRole(items, "inputs").length, withRole(items, "expected").length];
    if (withRole(items, "target").length > 1) return "It can have only one target file.";
    if (expected && expected !== inputs) return "Give one expected set for each input set, or none.";
    return null;
  }

  function jobsOf(items) {
    const jobs = withRole(items, "graph").map((graph) => ({ name: graph.path, route: "v1/jobs", folder: folderOf(graph.path), items: [graph] }));
    const snapshots = withRole(items, "snapshots");
    if (snapshots.length) {
      const folder = sharedFolder(snapshots);
      jobs.push({ name: folder.slice(0, -1) || "trace", route: "v1/traces", folder, items: snapshots });
    }
    for (const item of items.filter(({ role }) => !["", "graph", "snapshots"].includes(role))) {
      for (const job of ownersOf(item, jobs)) job.items.push(item);
    }
    return jobs.map((job) => ({ ...job, problem: problemOf(job) }));
  }

  function contentsOf({ items }) {
    const counts = Object.entries(WORDS).map(([role, noun]) => [withRole(items, role).length, noun]);
    const parts = counts.filter(([count]) => count).map(([count, noun]) => counted(count, noun));
    return [...parts, ...(withRole(items, "inputs").length ? [] : ["generated inputs"])].join(", ");
  }

  function bodyOf(job, options) {
    const body = new FormData();
    for (const { file, path, role } of job.items) {
      body.append(role, file, path.startsWith(job.folder) ? path.slice(job.folder.length) : file.name);
    }
    const target = body.has("target") ? undefined : options.target;
    body.append("options", JSON.stringify({ ...options, target, name: job.name.slice(-255) }));
    return body;
  }

  return { bodyOf, contentsOf, counted, jobsOf };
})();
