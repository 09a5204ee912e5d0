// Two versions of a buffer or image as pictures, a table or histograms, and the element that is chosen in it.

import { Part, ask } from "./api.js";
import { version } from "./command.js";
import { fill, h, rounded, select, whole } from "./dom.js";
import { go, move, near, place, session } from "./place.js";

const VIEWS = ["picture", "table", "histogram"];
const TYPES = "uchar char ushort short uint int ulong long half float double uchar4 float2 float4 rgb bgr".split(" ");
const PAGE = 32;
/** With fewer items, numbers say more than a picture. */
const FEW = 64;

export class BufferView {
  main = new Part();
  chosen = new Part("div");
  writer = new Part("div");
  parts = [this.main, this.chosen, this.writer];

  clear() {
    this.parts.forEach((part) => part.show(null, async () => null));
  }

  /** @param {Object<string, string>} at @param {Object} command @param {Object} argument @param {Object[]} runs */
  async show(at, command, argument, runs) {
    const sides = sidesOf(at.compare, runs);
    const [left, right] = sides.map(({ run, when }) => version(run, argument.index, when));
    const pair = { left, right, as: at.as };
    const pageKey = at.view === "table" || !at.view ? Math.floor((at.index ?? -1) / PAGE) : null;
    const isPicture = at.view === "picture" || (!at.view && argument.values.items > FEW);
    await this.main.show([pair, at.view, at.width, at.column, at.zoom, isPicture ? null : pageKey], async (askSlowly) => {
      this.buffer = null;
      const compared = await askSlowly("compare", pair);
      if (!compared.layout) return null;
      const buffer = describe(at, argument, pair, sides, compared);
      const view = VIEWS.includes(at.view) ? at.view : isPicture ? "picture" : "table";
      const content = await { picture: pictures, table: rows, histogram: histograms }[view](buffer, at, askSlowly);
      this.buffer = buffer;
      return [controls(buffer, at, view, runs), content];
    });
    if (!this.buffer) return;
    const index = place().index === undefined ? null : Number(place().index);
    this.#mark(index);
    this.writer.show([pair, index], async () => null);
    this.chosen.show([pair, index, at.width], async () => index !== null && this.#chosenElement(index, command));
  }

  /** @param {?number} index */
  #mark(index) {
    const { width, height } = this.buffer;
    for (const marker of this.main.element.querySelectorAll(".marker")) {
      marker.hidden = index === null;
      const [left, top] = [(index % width) / width, Math.floor(index / width) / height];
      Object.assign(marker.style, { left: `${100 * left}%`, top: `${100 * top}%`, width: `${100 / width}%`, height: `${100 / height}%` });
    }
    for (const row of this.main.element.querySelectorAll("tr.link")) {
      row.toggleAttribute("aria-current", Number(row.dataset.index) === index);
    }
  }

  /** @param {number} index @param {Object} command */
  async #chosenElement(index, command) {
    const buffer = this.buffer;
    const run = buffer.sides[0].run;
    const find = () => this.writer.show([buffer.pair, index, "writer"], async (askSlowly) => {
      const { item } = await askSlowly("writer", { ...run, argument: buffer.argument.index, ...spot(buffer, index) });
      const { pixel, byte } = spot(buffer, index);
      if (item) go(near({ item: item.join(","), step: null, stored: pixel ?? `${buffer.argument.index}:${byte}` }));
      return !item && h("p.faint", "No statement of this launch stores to it.");
    });
    return h("div.bar", h("b", "Chosen"), await elementText(buffer, index),
      command.kernel && h("button", { "data-key": "w", title: "Key w", onclick: find }, "Show the work-item that wrote it"));
  }
}

/** @param {?string} compare @param {Object[]} runs */
function sidesOf(compare, runs) {
  const times = ["before", "after"];
  if (runs.length === 1 || compare === "time") return times.map((title, when) => ({ run: runs[0], when, title }));
  const when = compare === "before" ? 0 : 1;
  return runs.map((run) => ({ run, when, title: `${session.traces[run.trace].name}, ${times[when]}` }));
}

/** All that the views need to know. */
function describe(at, argument, pair, sides, compared) {
  const { layout } = compared;
  const count = Math.max(...compared.counts);
  const column = layout.columns[at.column] ? Number(at.column) : null;
  const natural = Math.floor((argument.memory.row_bytes ?? 0) / layout.item_bytes) || 2 ** Math.ceil(Math.log2(Math.sqrt(count) || 1));
  const width = Math.min(Math.max(1, Math.floor(at.width) || natural), Math.max(count, 1));
  const statistics = compared.statistics.filter(Boolean).map((all) => all[layout.is_struct ? column ?? 0 : 0]);
  const finite = statistics.filter((one) => one.range);
  const low = finite.length > 0 ? Math.min(...finite.map((one) => one.least)) : 0;
  const high = finite.length > 0 ? Math.max(...finite.map((one) => one.most)) : 0;
  const shownColumn = column ?? (layout.is_struct ? 0 : null);
  return { ...compared, argument, pair, sides, count, width, height: Math.ceil(count / width), low, high, column: shownColumn, known: statistics };
}

/** @param {Object} buffer @param {number} index Where an element lies, for the server. */
function spot(buffer, index) {
  const { pixels, bytes } = buffer.argument.memory;
  const byte = index * buffer.layout.item_bytes;
  if (!pixels) return { byte: byte + buffer.layout.columns[buffer.column ?? 0].offset };
  const [width, height, depth] = pixels;
  const pixel = Math.floor(byte / (bytes / (width * height * depth)));
  return { pixel: [pixel % width, Math.floor(pixel / width) % height, Math.floor(pixel / width / height)].join(",") };
}

/** @param {Object} buffer @param {number} index */
async function elementText(buffer, index) {
  const both = await ask("rows", { ...buffer.pair, first: index, count: 1 });
  const spell = (cells) => {
    const named = buffer.layout.is_struct ? cells.map((cell, at) => `${buffer.layout.columns[at].name} = ${cell}`) : cells;
    return cells.length > 1 ? `(${named.join(", ")})` : cells[0];
  };
  return h("code",
    `${buffer.argument.name}[${index}]`, h("span.faint", ` x ${index % buffer.width}, y ${Math.floor(index / buffer.width)}`),
    both.map((found, side) => found?.[0] && [h("span.faint", ` · ${buffer.sides[side].title} `), h("b", spell(found[0]))]));
}

function controls(buffer, at, view, runs) {
  const { layout, change } = buffer;
  const set = (name) => (value) => go(near({ [name]: value }));
  const types = [["", buffer.argument.memory.layout.name], ...TYPES.map((name) => [name, name])];
  const all = layout.is_struct ? [] : [["", view === "picture" && !layout.colours ? layout.columns[0].name : "all"]];
  const columns = [...all, ...layout.columns.map((column, index) => [String(index), column.name])];
  const comparisons = [["", "the traces, after"], ["before", "the traces, before"], ["time", "before with after"]];
  const first = (name) => buffer.known.map((one) => one[name]).findLast((index) => index !== null) ?? null;
  const jump = (title, index) => index !== null && index !== undefined && h("a", { href: "#", onclick: (event) => {
    event.preventDefault();
    go(near({ index }));
  } }, title);
  return h("div.bar",
    h("h2", buffer.argument.name),
    h("nav.tabs", VIEWS.map((name, index) =>
      h("a", { href: near({ view: name }), "data-key": index + 1, "aria-current": name === view && "true", onclick: (event) => {
        event.preventDefault();
        set("view")(name);
      } }, name))),
    runs.length > 1 && select("compare", comparisons, at.compare ?? "", set("compare")),
    select("as", types, at.as ?? "", (name) => go(near({ as: name, index: null, width: null, column: null }))),
    view !== "table" && layout.columns.length > 1 && select("part", columns, at.column ?? "", set("column")),
    view === "picture" && [
      h("label", "width", h("input", { type: "number", min: 1, value: buffer.width, onchange: (event) => set("width")(event.target.value) })),
      select("zoom", ["", "2", "4", "8", "16"].map((zoom) => [zoom, zoom ? `× ${zoom}` : "fit"]), at.zoom ?? "", set("zoom")),
    ],
    view !== "histogram" && [
      jump("first difference", change?.first), jump("first NaN", first("first_nan")), jump("first infinity", first("first_infinite")),
    ]);
}

async function pictures(buffer, at, askSlowly) {
  const { pair, width, height, low, high, change } = buffer;
  const pointer = h("p.pointer.faint", "Point at an element for its value, and click to choose it.");
  const indexAt = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const cell = (share, count) => Math.min(count - 1, Math.max(0, Math.floor(share * count)));
    const index = cell((event.clientY - box.top) / box.height, height) * width + cell((event.clientX - box.left) / box.width, width);
    return Math.min(index, buffer.count - 1);
  };
  // One request at a time, and then one for where the pointer has got to.
  let wanted = null;
  const point = async (event) => {
    const isAsking = wanted !== null;
    wanted = indexAt(event);
    for (let shown = null; !isAsking && shown !== wanted;) {
      shown = wanted;
      fill(pointer, await elementText(buffer, shown).catch(() => null));
    }
    if (!isAsking) wanted = null;
  };
  const frames = [];
  const scrollAll = ({ target }) => frames.forEach((frame) => frame.scrollTo(target.scrollLeft, target.scrollTop));
  const pane = (caption, picture) => {
    // A sliver would show nothing, so it is stretched.
    const style = { width: `${100 * (Number(at.zoom) || 1)}%`, aspectRatio: Math.min(6, Math.max(0.8, width / height)) };
    const events = { onpointermove: point, onclick: (event) => go(near({ index: indexAt(event) })) };
    const image = h("img", { src: URL.createObjectURL(picture), alt: "", onload: () => URL.revokeObjectURL(image.src) });
    const canvas = h("div.canvas", { style, ...events }, image, h("div.marker", { hidden: true }));
    frames.push(h("div.frame", { onscroll: scrollAll }, canvas));
    return h("figure", h("figcaption", caption), frames.at(-1));
  };
  const panes = [];
  for (const [side, { title }] of buffer.sides.entries()) {
    const picture = buffer.counts[side] !== null && await askSlowly("picture", { ...pair, side, width, low, high, column: buffer.column });
    panes.push(picture ? pane(h("b", title), picture) : h("figure", h("figcaption", h("b", title)), h("p.faint", "These values are not known.")));
  }
  if (change) {
    const caption = change.items > 0 ? ` in ${whole(change.items)}${change.largest > 0 ? `, by up to ${rounded(change.largest)}` : ""}` : " none";
    panes.push(pane([h("b", "difference"), caption], await askSlowly("difference", { ...pair, width, largest: change.largest })));
  }
  const key = (colour, text) => h("span", h("i", { style: { background: colour } }), text);
  const has = (name) => buffer.known.some((one) => one[name] > 0);
  return [
    h("div.panes", panes),
    h("div.bar.legend", key("#000", rounded(low)), key("#fff", rounded(high)), has("nan") && key("#f0f", "NaN"),
      has("infinite") && key("#00c8ff", "infinite"), `${whole(width)} × ${whole(height)} of ${buffer.layout.name}`),
    pointer,
  ];
}

async function rows(buffer, at) {
  const start = Number(at.index ?? buffer.change?.first ?? 0);
  const first = Math.floor(Math.min(start, Math.max(0, buffer.count - 1)) / PAGE) * PAGE;
  const both = await ask("rows", { ...buffer.pair, first, count: PAGE });
  const { columns } = buffer.layout;
  const sides = [0, 1].filter((side) => both[side]);
  const body = Array.from({ length: Math.max(...sides.map((side) => both[side].length)) }, (_, row) => {
    const cells = sides.map((side) => columns.map((_, column) => {
      const text = both[side][row]?.[column];
      const differs = sides.length > 1 && text !== both[1 - side][row]?.[column];
      return h(`td.number${differs ? ".differs" : ""}${column === 0 ? ".edge" : ""}${/NaN|inf/.test(text) ? ".bad" : ""}`, text);
    }));
    return h("tr.link", { "data-index": first + row, onclick: () => move(near({ index: first + row })) }, h("td.faint", first + row), cells);
  });
  const titles = sides.map((side) => columns.map((column, position) =>
    h(position === 0 ? "th.number.edge" : "th.number", position === 0 && h("b", `${buffer.sides[side].title} `), column.name)));
  const turn = (text, index) => h("button", { disabled: index < 0 || index >= buffer.count, onclick: () => move(near({ index })) }, text);
  const index = h("input", { type: "number", min: 0, max: buffer.count - 1, value: first, onchange: (event) => go(near({ index: event.target.value })) });
  return [
    buffer.count > PAGE && h("div.bar", turn("Earlier", first - PAGE), turn("Later", first + PAGE), h("label", "go to", index), h("span.faint", `of ${whole(buffer.count)}`)),
    h("div.frame", h("table.cells", h("thead", h("tr", h("th", "index"), titles)), h("tbody", body))),
  ];
}

async function histograms(buffer) {
  const both = await ask("histograms", { ...buffer.pair, low: buffer.low, high: buffer.high, column: buffer.column });
  const [WIDTH, HEIGHT, MAX_LABELS] = [480, 180, 16];
  // One full bin, as of zeros, must not flatten the others.
  const tallest = Math.sqrt(Math.max(1, ...both.filter(Boolean).flatMap((histogram) => histogram.counts)));
  const label = (share, anchor, value) => h("text", { x: share * WIDTH, y: HEIGHT + 14, "text-anchor": anchor }, rounded(value));
  const chart = ({ least, bin_width: step, counts }) => h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT + 18}`, role: "img" },
    counts.map((count, bin) => {
      const [width, height] = [WIDTH / counts.length, count > 0 ? Math.max(1, HEIGHT * Math.sqrt(count) / tallest) : 0];
      const title = h("title", `${whole(count)} from ${rounded(least + bin * step)} up to ${rounded(least + (bin + 1) * step)}`);
      return h("rect.first", { x: bin * width, y: HEIGHT - height, width: width - 1, height }, title);
    }),
    h("line.axis", { x1: 0, x2: WIDTH, y1: HEIGHT, y2: HEIGHT }),
    counts.length <= MAX_LABELS
      ? counts.map((_, bin) => label((bin + 0.5) / counts.length, "middle", least + bin * step))
      : [label(0, "start", buffer.low), label(0.5, "middle", least + step * counts.length / 2), label(1, "end", buffer.high)]);
  return [
    h("div.panes", both.map((histogram, side) => histogram && h("figure", h("figcaption", h("b", buffer.sides[side].title)), chart(histogram)))),
    h("p.legend", "The finite values. A bar's height is the square root of its count; point at it for the count."),
  ];
}
