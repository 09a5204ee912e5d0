// The host's calls as they were recorded, and below them the device's work in a replay.

import { Part, ask } from "./api.js";
import { duration, fill, h, table, whole } from "./dom.js";
import { deviceOf, go, move, near, place, session, shownTrace, to } from "./place.js";

const [RULER, TRACK, LABEL] = [24, 52, 18];
const SHORTEST = 1000;
const MAX_TOTALS = 12;
const COLOURS = { transfer: "#d98e04", build: "#8a63d2", wait: "#8b949e" };

export class TimelinePage {
  parts = [new Part()];

  /** @param {Object<string, string>} at */
  async show(at) {
    const device = at.timed ? deviceOf() : "";
    await this.parts[0].show([shownTrace(), device, deviceOf()], async (askSlowly) => {
      const { device_end: deviceEnd, ...sums } = await askSlowly("totals", { device });
      this.chart = new Chart(device, Math.max(session.traces[shownTrace()].nanoseconds ?? 0, deviceEnd, SHORTEST));
      return [this.chart.content(), totals("On the device", sums.device), totals("On the host, as recorded", sums.host)];
    });
    this.chart?.load();
  }
}

/** @param {string} title @param {?Object[]} sums The longest first. */
function totals(title, sums) {
  if (!sums?.length) return null;
  const { steps } = session.traces[shownTrace()].overview;
  const rows = sums.slice(0, MAX_TOTALS).map(({ step, count, nanoseconds, longest }) => h("tr",
    h("td", steps[step].name),
    h("td.number", whole(count)),
    h("td.number", duration(nanoseconds)),
    h("td.number", h("a", { href: to({ call: longest.call }) }, duration(longest.duration))),
    h("td.share", h("i", { style: { width: `${100 * nanoseconds / sums[0].nanoseconds}%`, background: colourOf(steps[step], step) } }))));
  return h("section", h("h2", title), table(["command", "#count", "#in all", "#the longest", ""], rows));
}

class Chart {
  tracks = [];
  canvas = h("canvas");
  pointer = h("p.pointer.faint");

  /** @param {string} device @param {number} end */
  constructor(device, end) {
    Object.assign(this, { device, end, steps: session.traces[shownTrace()].overview.steps });
  }

  /** @returns {[number, number]} */
  get range() {
    const from = Math.min(Number(place().from) || 0, this.end - SHORTEST);
    return [from, Math.max(from + SHORTEST, Number(place().to) || this.end)];
  }

  /** @param {number} from @param {number} length */
  #setRange(from, length) {
    const kept = Math.min(this.end, Math.max(SHORTEST, length));
    const start = Math.max(0, Math.min(this.end - kept, from));
    history.replaceState(null, "", near({ from: Math.round(start), to: Math.round(start + kept) }));
    this.draw();
    this.load();
  }

  /** @param {number} factor @param {number} share The point that stays, from 0 to 1. */
  #zoom(factor, share = 0.5) {
    const [from, until] = this.range;
    this.#setRange(from + (until - from) * share * (1 - factor), (until - from) * factor);
  }

  /** @param {number} share */
  #pan(share) {
    const [from, until] = this.range;
    this.#setRange(from + (until - from) * share, until - from);
  }

  content() {
    const { canvas } = this;
    let dragged = 0;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#zoom(event.deltaY > 0 ? 1.4 : 1 / 1.4, event.offsetX / canvas.clientWidth);
    });
    canvas.addEventListener("pointerdown", () => (dragged = 0));
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons === 0) return this.#point(event);
      dragged += Math.abs(event.movementX);
      this.#pan(-event.movementX / canvas.clientWidth);
    });
    canvas.addEventListener("click", (event) => dragged < 4 && this.#spanAt(event) && go(to({ call: this.#spanAt(event).call })));
    addEventListener("resize", () => canvas.isConnected && this.draw());
    const button = (text, key, onclick) => h("button", { "data-key": key, title: `Key ${key}`, onclick }, text);
    const key = (colour, text) => h("span", h("i", { style: { background: colour } }), text);
    const timing = deviceOf() ? h("button", { onclick: () => move(near({ timed: 1 })) }, "Time the device's work") : h("span.faint", "The device's times need a device.");
    return [
      h("div.bar", h("h1", "Timeline"),
        h("span", button("←", "ArrowLeft", () => this.#pan(-0.25)), " ", button("→", "ArrowRight", () => this.#pan(0.25)), " ",
          button("+", "+", () => this.#zoom(0.5)), " ", button("−", "-", () => this.#zoom(2)), " ", button("All", "0", () => this.#setRange(0, this.end))),
        !this.device && timing),
      canvas,
      h("div.bar.legend", key(`linear-gradient(90deg, ${[0, 2].map((index) => colourOf({ kind: "launch" }, index))})`, "kernels"), Object.entries(COLOURS).map(([kind, colour]) => key(colour, `${kind}s`)),
        "Scroll to zoom, drag to move, click to open."),
      this.pointer,
      this.device && h("p.faint", `The device's times are those of a replay on ${session.devices[this.device]}, after one that warmed up. `,
        "Each command starts at its recorded call, or when the one before ends."),
    ];
  }

  /** One request at a time, and then one for the latest range. */
  async load() {
    if (this.isLoading) return;
    this.isLoading = true;
    for (let loaded = null; loaded !== String(this.range) && this.canvas.isConnected;) {
      const [from, until] = this.range;
      loaded = String(this.range);
      const answer = await ask("timeline", { from, to: until, pixels: this.canvas.clientWidth, device: this.device }).catch(() => null);
      this.tracks = answer?.tracks ?? this.tracks;
      this.draw();
    }
    this.isLoading = false;
  }

  /** @param {number} time */
  #x(time) {
    const [from, until] = this.range;
    return (time - from) / (until - from) * this.canvas.clientWidth;
  }

  /** @param {MouseEvent} event */
  #spanAt({ offsetX, offsetY }) {
    const spans = this.tracks[Math.floor((offsetY - RULER) / TRACK)]?.spans ?? [];
    return spans.findLast((span) => this.#x(span.start) - 2 <= offsetX && offsetX <= this.#x(span.start + span.duration) + 2);
  }

  /** @param {MouseEvent} event */
  #point(event) {
    const span = this.#spanAt(event);
    this.canvas.style.cursor = span ? "pointer" : "grab";
    fill(this.pointer, span && h("code", h("b", this.steps[span.step].name), `, call ${span.call}: ${duration(span.duration)}, from ${duration(span.start)}`));
  }

  draw() {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, RULER + TRACK * this.tracks.length + 6];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    const faint = getComputedStyle(this.pointer).color;
    const [from, until] = this.range;
    const x = (time) => (time - from) / (until - from) * width;
    const rough = (until - from) / 8;
    const tick = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
    const first = Math.ceil(from / tick) * tick;
    pen.fillStyle = faint;
    for (let time = first; time < until; time += tick) {
      pen.fillRect(x(time), 0, 1, 7);
      pen.fillText(time === first ? duration(time) : `+${duration(time - first)}`, x(time) + 4, 14);
    }
    for (const [index, track] of this.tracks.entries()) {
      const top = RULER + index * TRACK;
      pen.fillStyle = faint;
      pen.fillText(track.name, 6, top + 12);
      for (const span of track.spans) {
        const step = this.steps[span.step];
        const left = Math.max(0, x(span.start));
        const length = Math.max(1, Math.min(width, x(span.start + span.duration)) - left - 0.5);
        pen.fillStyle = colourOf(step, span.step);
        pen.fillRect(left, top + LABEL, length, TRACK - LABEL - 4);
        pen.fillStyle = "#fff";
        if (length > 40) pen.fillText(step.name.replace(/^clEnqueue/, "").slice(0, (length - 8) / 7), left + 4, top + LABEL + 19);
      }
    }
  }
}

/** @param {{kind: string}} step @param {number} index Kernels get shades of their own. */
const colourOf = (step, index) => COLOURS[step.kind] ?? `hsl(${215 - (index * 37) % 90} 62% 42%)`;
