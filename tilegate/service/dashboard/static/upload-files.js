// Turns what was dropped or chosen into items, and guesses what each file is for.
// An item is {file, path, role}. Its role is the name of a part of a submission, or "" if it is left out.
"use strict";

const uploadFiles = (() => {
  const MAX_FILES = 1000; // as many as the API takes for one job
  const SNIFFED_BYTES = 2 ** 16; // at each end of a file
  const SEARCHED_BYTES = 2 ** 24; // a graph whose weights are in other files is small

  const GRAPH = /\.(onnx|onnxtxt|onnxtext|onnxjson|textproto|txtpb|pbtxt|prototxt|tflite)(\.gz)?$|\.json\.gz$/i;
  const GRAPH_IN_JSON = /"format"\s*:\s*"tilegate"|"(ir_version|irVersion)"\s*:/;
  const PYPTO_DUMP = /"(opmagic|entryhash)"\s*:/;
  const WEIGHTS = /[._](data|weights)$/i;
  const SIDE = /input|output|expect|golden|reference/gi;

  const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);
  const isHidden = (path) => path.split("/").some((name) => name.startsWith("."));

  function requireFew(items) {
    if (items.length > MAX_FILES) throw new Error(`That is more than ${MAX_FILES} files. Choose a smaller folder, or use tilegate submit.`);
    return items;
  }

  function chosen(files) {
    const items = [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
    return requireFew(items.filter(({ path }) => !isHidden(path.split("/").slice(1).join("/"))));
  }

  // A drop's contents can be asked for only while its event is being handled, so nothing is awaited before that.
  async function dropped(transfer) {
    const tops = [...transfer.items].filter(({ kind }) => kind === "file").map((each) => [each.webkitGetAsEntry(), each.getAsFile()]);
    const items = [];
    for (const [entry, file] of tops) {
      if (entry?.isDirectory) await addFolder(entry, items);
      else items.push({ file, path: file.name });
    }
    return requireFew(items);
  }

  async function addFolder(folder, items) {
    const reader = folder.createReader();
    const read = (start) =>
      new Promise(start).catch(() => {
        throw new Error(`The folder ${folder.name} cannot be read.`);
      });
    for (let entries; (entries = await read(reader.readEntries.bind(reader))).length; ) {
      for (const entry of entries.filter(({ name }) => !isHidden(name))) {
        if (entry.isDirectory) await addFolder(entry, items);
        else items.push({ file: await read(entry.file.bind(entry)), path: entry.fullPath.slice(1) });
        requireFew(items);
      }
    }
  }

  async function ends(file) {
    return (await file.slice(0, SNIFFED_BYTES).text()) + (await file.slice(-SNIFFED_BYTES).text());
  }

  // The last telling word decides, so that `output-head/inputs.npz` is inputs.
  function sideOf(path) {
    return (path.match(SIDE)?.at(-1).toLowerCase() ?? "input") === "input" ? "inputs" : "expected";
  }

  async function roleOf({ file, path }, alone) {
    if (GRAPH.test(path)) return "graph";
    if (/\.np[yz]$/i.test(path)) return sideOf(path);
    if (/\.toml$/i.test(path)) return /^\s*\[?tiers\b/m.test(await ends(file)) ? "target" : "";
    if (/\.json$/i.test(path)) {
      const text = await ends(file);
      if (PYPTO_DUMP.test(text)) return "snapshots";
      return GRAPH_IN_JSON.test(text) ? "graph" : "";
    }
    if (WEIGHTS.test(path)) return "weights";
    return alone ? "graph" : ""; // the worker reads a graph under any name, and says what else it is
  }

  // A graph names the files that hold its weights, by their paths from its own folder.
  async function findWeights(graphs, unknown) {
    for (const graph of unknown.length ? graphs.filter(({ file }) => file.size <= SEARCHED_BYTES) : []) {
      const [text, folder] = [await graph.file.text(), folderOf(graph.path)];
      for (const item of unknown.filter(({ path }) => path.startsWith(folder))) {
        if (text.includes(item.path.slice(folder.length))) item.role = "weights";
      }
    }
  }

  function looksLikeATrace(graphs) {
    const numbered = ({ file, path }) => /^\d+[-_]/.test(file.name) && folderOf(path) === folderOf(graphs[0].path);
    return graphs.length > 1 && graphs.every(numbered);
  }

  // Add new items to those that are known, whose roles stay as they are. One of the same path replaces the old.
  async function added(known, fresh) {
    const kept = known.filter(({ path }) => !fresh.some((item) => item.path === path));
    const items = [...kept, ...fresh];
    for (const item of fresh) item.role = await roleOf(item, items.length === 1);
    const graphs = items.filter(({ role }) => role === "graph" || role === "snapshots");
    await findWeights(graphs, fresh.filter(({ role }) => !role));
    if (!kept.length && looksLikeATrace(graphs)) for (const graph of graphs) graph.role = "snapshots";
    return items.sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true })); // pairs inputs-K with expected-K
  }

  return { added, chosen, dropped, folderOf };
})();
