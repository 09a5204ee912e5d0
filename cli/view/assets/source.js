// A command's source with the findings on their lines, and one work-item's way through it.

import { Part, ask } from "./api.js";
import { fill, h, prose, select, whole } from "./dom.js";
import { findingsOf, onFindings } from "./findings.js";
import { deviceOf, go, move, near, place, shownTrace } from "./place.js";

/** Of a longer file, so many lines are shown round the one that matters. */
const MAX_LINES = 4000;

export class SourceView {
  bar = new Part();
  story = new Part("div");
  listing = new Part("div");
  parts = [this.bar, this.story, this.listing];

  /** @param {Object<string, string>} at @param {Object} command */
  async show(at, command) {
    onFindings(() => this.bar.key !== null && this.show(place(), command));
    await this.bar.show([shownTrace(), command.call, at.item, at.file], async () => {
      this.files = await ask("listings", { call: command.call });
      return bar(at, command, this.files);
    });
    await this.story.show([shownTrace(), command.call, at.item, deviceOf()], async (askSlowly) => {
      this.told = null;
      if (!at.item) return null;
      const told = await askSlowly("item", { call: command.call, item: at.item, device: deviceOf() });
      this.told = told;
      setTimeout(() => this.#showListing(command, true));
      return null;
    });
    this.#showListing(command, false);
  }

  /** @param {Object} command @param {boolean} isNew A work-item has just been told. */
  async #showListing(command, isNew) {
    const at = place();
    if (Number(at.call) !== command.call || !this.files) return;
    const told = at.item ? this.told : null;
    const stores = told?.lines.findLastIndex((line) => line.evaluations.some((one) => covers(one.target, at.stored)));
    const onLine = told?.lines.findIndex((line) => line.source.line === Number(at.line));
    const step = told && Math.min(Number(at.step ?? Math.max(0, at.stored ? stores : onLine)), told.lines.length - 1);
    const current = told?.lines[step]?.source;
    const hasLine = (file, source) => file.program === source.program && (file.file ?? null) === (source.file ?? null);
    const file = (current ? this.files.find((one) => hasLine(one, current)) : null)
      ?? this.files[at.file] ?? this.files.find((one) => one.head) ?? this.files[0];
    if (!file) return void this.listing.show(null, async () => null);
    const line = current?.line ?? Number(at.line ?? file.head ?? 1);
    const findings = findingsOf().filter((finding) => finding.source && hasLine(file, finding.source));
    const first = Math.max(0, Math.floor(line / (MAX_LINES / 2) - 0.5)) * (MAX_LINES / 2);
    await this.listing.show([command.call, this.files.indexOf(file), findings.length, first, told?.item, told?.device], async () =>
      [told && stepper(told), h("div.debugger", lines(file, findings, first), told && h("div.state"))]);

    const element = this.listing.element;
    element.querySelector(".current")?.classList.remove("current");
    const row = element.querySelector(`[data-line="${line}"]`);
    const box = element.querySelector(".listing");
    if (current || at.line) row?.classList.add("current");
    const isHead = !current && !at.line && box.scrollTop === 0;
    if (row && (isHead || row.offsetTop < box.scrollTop || row.offsetTop > box.scrollTop + box.clientHeight - 60)) {
      box.scrollTop = row.offsetTop - (current || at.line ? box.clientHeight / 3 : 20);
    }
    if (current) showStep(element, told, step);
    if (isNew || (at.line && !this.hasScrolled)) this.bar.element.scrollIntoView({ block: "start" });
    this.hasScrolled = true;
  }
}

/** @param {?Object} target Where a store goes. @param {?string} spot A pixel as "x,y,z", or "argument:byte". */
function covers(target, spot) {
  if (!target || !spot) return false;
  if (target.pixel) return target.pixel.join(",") === spot;
  const [argument, byte] = spot.split(":").map(Number);
  return target.argument === argument && target.start <= byte && byte < target.end;
}

function bar(at, command, files) {
  if (files.length === 0) return command.kernel && h("p.faint", prose("The trace has no source for this kernel. `capture --from-source` may get it."));
  const names = files.map((file, index) => [String(index), file.file ?? `program ${file.program >> 4}`]);
  const shown = at.file ?? String(Math.max(0, files.findIndex((file) => file.head)));
  const example = command.global_size.map((_, axis) => command.global_offset[axis] ?? 0).join(",") || "0";
  const id = h("input.short", { value: at.item ?? example, "aria-label": "The work-item's global id" });
  const start = (event) => {
    event.preventDefault();
    id.blur();
    go(near({ item: id.value.replaceAll(" ", ""), step: 0 }));
  };
  return h("div.bar",
    h("h2", "Source"),
    files.length > 1 && select("", names, shown, (file) => go(near({ file, line: null, item: null }))),
    command.kernel && h("form", { onsubmit: start }, h("label", "work-item", id), " ", h("button", "Step through it")),
    at.item && h("button", { onclick: () => go(near({ item: null, step: null })) }, "Stop"),
    files[0].options.trim() && h("details.faint", h("summary", "build options"), h("code", files[0].options)));
}

/** @param {Object} file @param {Object[]} findings @param {number} first */
function lines(file, findings, first) {
  const live = new Set(file.live_lines);
  const rows = file.text.trimEnd().split("\n").slice(first, first + MAX_LINES).map((text, index) => {
    const line = first + index + 1;
    const own = findings.filter((finding) => finding.source.line === line);
    const isIdle = live.size > 0 && !live.has(line);
    const choose = (event) => {
      event.preventDefault();
      move(near({ line }));
    };
    return [
      h(own.length > 0 ? "div.marked" : isIdle ? "div.idle" : "div", { "data-line": line }, h("a", { href: "#", tabindex: -1, onclick: choose }, line), text),
      own.map((finding) => h("div.remark", h("span.kind", finding.kind), " ", prose(finding.message), (finding.details ?? []).map((detail) => h("div", prose(detail))))),
    ];
  });
  return h("div.listing", { tabindex: 0 }, rows);
}

/** @param {Object} told */
function stepper(told) {
  const last = told.lines.length - 1;
  const gap = told.lines.findIndex((line) => line.skipped > 0);
  const slider = h("input", { type: "range", min: 0, max: last, "aria-label": "Step", oninput: () => move(near({ step: slider.value })) });
  const by = (steps) => () => move(near({ step: Math.max(0, Math.min(last, Number(slider.value) + steps)) }));
  return h("div.bar",
    h("button", { "data-key": "p", title: "Key p", onclick: by(-1) }, "Previous line"),
    h("button", { "data-key": "n", title: "Key n", onclick: by(1) }, "Next line"),
    slider, h("span.position"),
    h("span.faint", `work-item (${told.item}) on ${told.device}`),
    gap >= 0 && h("span.doubt", `${whole(told.lines[gap].skipped)} lines after the first ${whole(gap)} are left out.`),
    told.is_cut_short && h("span.doubt", "It goes on after the last of these."));
}

/** @param {HTMLElement} element @param {Object} told @param {number} step */
function showStep(element, told, step) {
  element.querySelector("input[type=range]").value = step;
  fill(element.querySelector(".position"), `${whole(step + 1)} of ${whole(told.lines.length)}`);
  const variables = new Map();
  for (const line of told.lines.slice(0, step + 1)) {
    if (line.skipped > 0) variables.clear();
    for (const one of line.evaluations.filter((one) => one.kind === "assignment")) {
      // The latest goes to the top.
      variables.delete(one.code);
      variables.set(one.code, one.value);
    }
  }
  const row = (name, value, isChange) => h("tr", h("td", isChange ? h("b", name) : name), h("td", value));
  const isChange = (one) => one.kind === "assignment" || one.kind === "store";
  const { evaluations } = told.lines[step];
  // A plain value says nothing new where another row has it, or has it as a truth.
  const repeats = (one, index) => one.kind === "value" && evaluations.some((other, at) =>
    other.code === one.code && (other.kind === "condition" || (other.value === one.value && at < index)));
  const here = evaluations.filter((one, index) => !repeats(one, index)).map((one) => row(one.place ?? one.code, one.value, isChange(one)));
  fill(element.querySelector(".state"),
    h("h3", "On this line"), h("table", here),
    h("h3", "Variables, as last assigned"), h("table", [...variables].reverse().map(([name, value]) => row(name, value, false))));
}
