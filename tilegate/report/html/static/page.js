// What every page has, served or saved: the theme, tooltips that also follow the arrow keys, and zoom.
"use strict";

(() => {
  const root = document.documentElement;

  // Storage is refused in a sandboxed frame, which is how some CI servers show a saved page.
  function remembered(theme) {
    try {
      if (theme) localStorage.setItem("tilegate-theme", theme);
      return localStorage.getItem("tilegate-theme");
    } catch {
      return null;
    }
  }

  function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    remembered(root.dataset.theme);
  }

  if (remembered()) root.dataset.theme = remembered();

  const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true, role: "status" });
  let visited = null;

  function showTip(mark, x, y) {
    const title = mark.closest("[data-title]")?.dataset.title;
    tip.textContent = (title ? `${title}\n` : "") + mark.dataset.tip;
    tip.hidden = false;
    tip.style.left = "0";
    const { width, height } = tip.getBoundingClientRect();
    const zoom = tip.currentCSSZoom || 1;
    tip.style.left = `${Math.max(4, Math.min(x + 12, root.clientWidth - width - 4)) / zoom}px`;
    tip.style.top = `${(y + height + 20 > innerHeight ? y - height - 10 : y + 16) / zoom}px`;
  }

  function hideTip() {
    tip.hidden = true;
    visited?.classList.remove("visited");
    visited = null;
  }

  function point(event) {
    const mark = event.target.closest?.("[data-tip]");
    if (mark) showTip(mark, event.clientX, event.clientY);
    else hideTip();
  }

  function walk(event) {
    const figure = event.target.closest?.("[data-walk]");
    if (event.key === "Escape") hideTip();
    if (!figure) return;
    if (event.key === "Enter") visited?.closest("a[href]")?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const place = (mark) => [parseFloat(mark.getAttribute("y")) || 0, parseFloat(mark.getAttribute("x")) || 0];
    const marks = [...figure.querySelectorAll("[data-tip]")];
    if (figure.matches(".window")) marks.sort((a, b) => place(a)[1] - place(b)[1] || place(a)[0] - place(b)[0]);
    const next = marks.at((marks.includes(visited) ? marks.indexOf(visited) + step : Math.min(step, 0)) % marks.length);
    hideTip();
    if (!next) return;
    (visited = next).classList.add("visited");
    next.scrollIntoView({ block: "nearest", inline: "nearest" });
    const box = next.getBoundingClientRect();
    showTip(next, box.left, box.bottom - 8);
  }

  function drawAxis(tracks, zoom) {
    const axis = tracks.querySelector("[data-axis]");
    const [from, to] = [Number(tracks.dataset.from), Number(tracks.dataset.to)];
    const least = (to - from) / (8 * zoom);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(1, [1, 2, 5, 10].find((factor) => factor * power >= least) * power);
    const [line, text] = [axis.querySelector("line"), axis.querySelector("text")];
    if (!line) return;
    const ticks = [];
    for (let tick = Math.ceil(from / step) * step; tick < to; tick += step) {
      const x = `${(100 * (tick - from)) / (to - from)}%`;
      const [grid, label] = [line.cloneNode(), text.cloneNode()];
      for (const name of ["x1", "x2"]) grid.setAttribute(name, x);
      label.setAttribute("x", x);
      label.textContent = tick.toLocaleString("en");
      ticks.push(grid, label);
    }
    axis.replaceChildren(...ticks);
  }

  function zoomBy(button) {
    const tracks = button.closest("[data-zoomable]").querySelector(".tracks");
    const view = tracks.parentElement;
    const old = Number(tracks.dataset.scale || 1);
    const zoom = Math.min(128, Math.max(1, old * Number(button.dataset.zoom)));
    const race = old === 1 && tracks.querySelector("[data-race] circle");
    const middle = race ? parseFloat(race.getAttribute("cx")) / 100 : (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    tracks.dataset.scale = zoom;
    tracks.style.width = `max(${100 * zoom}%, ${560 * zoom}px)`;
    view.scrollLeft = middle * view.scrollWidth - view.clientWidth / 2;
    drawAxis(tracks, zoom);
  }

  function revealCurrentPass() {
    for (const link of document.querySelectorAll(".rail [aria-current]")) {
      link.parentElement.scrollLeft = link.offsetLeft - 100;
    }
  }

  addEventListener("DOMContentLoaded", () => {
    document.body.append(tip);
    revealCurrentPass();
  });
  addEventListener("hashchange", revealCurrentPass);
  addEventListener("pointermove", point);
  addEventListener("pointerdown", point);
  addEventListener("focusout", hideTip);
  addEventListener("keydown", walk);
  addEventListener("click", (event) => {
    const zoom = event.target.closest("[data-zoom]");
    if (zoom) zoomBy(zoom);
    if (event.target.closest("[data-theme-switch]")) switchTheme();
  });
})();
