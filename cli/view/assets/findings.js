// The searches for faults, and what they have found. Findings also stand on their lines in the source.

import { Part, ask } from "./api.js";
import { h, prose } from "./dom.js";
import { deviceOf, go, near, session, shownTrace, to } from "./place.js";

const SEARCHES = [
  { by: "diff", title: "Differences from the other trace", none: "The recorded results agree." },
  { by: "check", title: "Misuse of the API", none: "No rule finds a fault." },
  { by: "nan", title: "The first NaN", none: "No kernel stores a NaN.", button: "Find it" },
  { by: "inf", title: "The first infinity", none: "No kernel stores an infinity.", button: "Find it" },
  { by: "sanitize", title: "Faults in kernels", none: "The checks find no fault.", button: "Run the kernels with checks" },
];

/** The answers so far, by trace, device and search. */
const answers = new Map();
const pending = new Map();
let listener = () => {};

const keyOf = (search) => JSON.stringify([shownTrace(), search.button ? deviceOf() : "", search.by]);
const offered = () => SEARCHES.filter((search) => search.by !== "diff" || session.traces.length > 1);

/** @param {function(): void} changed Is called when a search has ended. */
export const onFindings = (changed) => void (listener = changed);

/** @returns {Object[]} Those of the shown trace. */
export const findingsOf = () => offered().flatMap((search) => answers.get(keyOf(search))?.findings ?? []);

/** @param {Object} search @param {function(string, Object): Promise<*>} asking */
async function run(search, asking) {
  const key = keyOf(search);
  if (!answers.has(key)) {
    if (!pending.has(key)) pending.set(key, asking("findings", { by: search.by, device: deviceOf() }));
    answers.set(key, await pending.get(key).finally(() => pending.delete(key)));
    listener();
  }
  return answers.get(key);
}

/** Those that need no run. */
export function startQuickSearches() {
  for (const search of offered().filter((one) => !one.button)) run(search, ask).catch(() => {});
}

export class FindingsPage {
  titles = offered().map(() => new Part());
  results = offered().map(() => new Part("div"));
  parts = this.titles.flatMap((title, index) => [title, this.results[index]]);

  /** @param {Object<string, string>} at */
  show(at) {
    const asked = (at.search ?? "").split(",").filter(Boolean);
    for (const [index, search] of offered().entries()) {
      const isWanted = !search.button || asked.includes(search.by) || answers.has(keyOf(search));
      const start = () => go(near({ search: [...asked, search.by].join(",") }));
      this.titles[index].show([isWanted, deviceOf(), asked], async () => h("div.bar", h("h2", search.title),
        !isWanted && (deviceOf() ? h("button", { onclick: start }, search.button) : h("span.faint", "This needs a device."))));
      this.results[index].show([keyOf(search), isWanted], async (askSlowly) => isWanted && cards(search, await run(search, askSlowly)));
    }
  }
}

/** @param {Object} search @param {Object} answer */
function cards(search, { findings, notes, incomplete }) {
  return [
    findings.length === 0 && incomplete.length === 0 && h("p.good", search.none),
    findings.map((finding) => card(finding, "article")),
    incomplete.map((reason) => h("p.doubt", "Incomplete: ", prose(reason))),
    notes.length > 0 && h("details", h("summary.faint", notes.length === 1 ? "1 note" : `${notes.length} notes`), notes.map((note) => card(note, "article.note"))),
  ];
}

/** @param {Object} finding @param {string} spec */
function card(finding, spec) {
  const { source } = finding;
  const item = finding.details?.join().match(/work-item \(([\d,]+)\)/)?.[1];
  return h(spec,
    h("div.bar", h("span.kind", finding.kind),
      finding.call && h("a", { href: to({ call: finding.call, line: source?.file ? null : source?.line }) }, `call ${finding.call}`),
      item && h("a", { href: to({ call: finding.call, item, line: source?.line }) }, `step through work-item (${item})`)),
    h("p", prose(finding.message)),
    source && h("pre", h("span.faint", `${source.file ?? "line"} ${source.line} | `), source.text),
    finding.details && h("pre", prose(finding.details.join("\n"))),
    finding.hint && !finding.kind.startsWith("first-") && h("p.faint", prose(finding.hint)));
}
