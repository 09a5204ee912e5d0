// The first page: what the trace is, its kernels and its memory.

import { Part } from "./api.js";
import { duration, h, size, table, whole } from "./dom.js";
import { deviceOf, session, shownTrace, to } from "./place.js";

const MAX_ROWS = 500;

export class OverviewPage {
  parts = [new Part()];

  show() {
    this.parts[0].show(to({}), async () => content(session.traces[shownTrace()], session.traces[1 - shownTrace()]));
  }
}

/** @param {Object} trace @param {?Object} other */
function content(trace, other) {
  const { overview } = trace;
  const facts = [`${whole(overview.calls)} calls`, `${whole(overview.launches)} ${overview.launches === 1 ? "launch" : "launches"}`, duration(trace.nanoseconds ?? 0)];
  return [
    h("h1", trace.command),
    h("p.faint", facts.join(" · "), trace.recorded_on && ` · on ${trace.recorded_on}`, trace.ending && ` · it ${trace.ending}`),
    trace.damage && h("p.doubt", trace.damage),
    !deviceOf() && h("p.doubt", "With no device, only the values that the host wrote or read are known. ",
      "Other values, work-items, the kernels' checks and the device's times need one."),
    other && h("p", `Each launch is compared with the same launch in ${other.name}. `,
      h("a", { href: to({ page: "findings" }) }, "See where the two differ.")),
    h("section", h("h2", "Kernels"), kernels(overview, other)),
    h("section", h("h2", "Memory"), objects(overview)),
  ];
}

/** @param {Object} overview @param {?Object} other */
function kernels(overview, other) {
  if (overview.kernels.length === 0) return h("p.faint", "The trace launches no kernel.");
  const inOther = (row) => other.overview.kernels.find((its) => its.symbol === row.symbol)?.launches ?? 0;
  const rows = overview.kernels.slice(0, MAX_ROWS).map((row) => h("tr",
    h("td", h("a", { href: to({ call: row.first_call }) }, row.kernel)),
    h("td.number", whole(row.launches)),
    other && h(inOther(row) === row.launches ? "td.number" : "td.number.differs", whole(inOther(row))),
    h("td", row.global_sizes.map((sides) => sides.join(" × ")).join(",  "), row.has_more_sizes && ", …")));
  const hidden = overview.kernels.length - rows.length;
  return [
    table(["kernel", "#launches", ...(other ? [`#in ${other.name}`] : []), "work-items"], rows),
    hidden > 0 && h("p.faint", `The search finds ${whole(hidden)} more.`),
  ];
}

/** @param {Object} overview */
function objects(overview) {
  const rows = overview.objects.map((row) => h("tr",
    h("td", h("a", { href: to({ object: row.object }) }, row.object), row.count > 1 && h("span.faint", ` and ${whole(row.count - 1)} like it`)),
    h("td", h("code", row.name)),
    h("td", h("code", row.type)),
    h("td", row.description),
    h("td.number", size(row.bytes)),
    h("td.number", whole(row.reads)),
    h("td.number", whole(row.writes))));
  return [
    table(["object", "passed as", "type", "what", "#size", "#reads", "#writes"], rows),
    overview.more_objects > 0 && h("p.faint", `And ${whole(overview.more_objects)} more.`),
  ];
}
