// One buffer or image over time: its range as a chart, and the commands that touch it.

import { Part } from "./api.js";
import { access, h, rounded, select, size, summary, table, whole } from "./dom.js";
import { deviceOf, go, near, shownTrace, to } from "./place.js";

export class HistoryPage {
  parts = [new Part()];

  /** @param {Object<string, string>} at */
  show(at) {
    this.parts[0].show([shownTrace(), at.object, deviceOf(), at.column], async (askSlowly) =>
      content(await askSlowly("history", { object: at.object, device: deviceOf() }), Number(at.column ?? 0)));
  }
}

/** @param {Object} history @param {number} column The member of a struct that the chart shows. */
function content(history, column) {
  const { moments, layout } = history;
  const link = (moment) => to({ call: moment.call });
  const rows = moments.map((moment) => h("tr",
    h("td", h("a", { href: link(moment) }, moment.name), moment.argument && h("code.faint", ` ${moment.argument}`)),
    h("td.number", moment.call),
    h("td", access(moment)),
    h("td", moment.statistics.length > 0 && summary(moment.statistics))));
  const points = moments.filter((moment) => moment.statistics[column]).map((moment) => ({ ...moment, ...moment.statistics[column], link: link(moment) }));
  const members = layout.columns.map((one, index) => [String(index), one.name]);
  return [
    h("h1", history.object),
    h("p.faint", `${history.description} · ${size(history.bytes)} of ${layout.name} · in ${whole(history.commands)} calls`,
      history.commands > moments.length && `, of which these are ${moments.length} at even distances`,
      history.device && ` · recomputed on ${history.device}`),
    history.doubt && h("p.doubt", `Incomplete: ${history.doubt}.`),
    points.length > 1 && h("section",
      h("div.bar", h("h2", "Range and mean after each command"), layout.is_struct && select("of", members, String(column), (value) => go(near({ column: value })))),
      chart(points)),
    h("section", table(["command", "#call", "may", "values after it"], rows)),
  ];
}

/** @param {Object[]} points */
function chart(points) {
  const [LEFT, WIDTH, TOP, HEIGHT] = [70, 930, 16, 190];
  const finite = points.filter((point) => point.range);
  const low = Math.min(...finite.map((point) => point.least));
  const high = Math.max(...finite.map((point) => point.most));
  const step = WIDTH / points.length;
  const x = (point) => LEFT + (points.indexOf(point) + 0.5) * step;
  const y = (value) => TOP + HEIGHT * (high > low ? (high - value) / (high - low) : 0.5);
  const path = (some, name) => some.map((point) => `${x(point)},${y(point[name])}`).join(" L");
  const bottom = TOP + HEIGHT;
  return [
    h("svg", { viewBox: `0 0 ${LEFT + WIDTH} ${bottom + 20}`, role: "img" },
      finite.length > 0 && [
        [low, (low + high) / 2, high].map((value) => [
          h("line.axis", { x1: LEFT, x2: LEFT + WIDTH, y1: y(value), y2: y(value) }),
          h("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, rounded(value))]),
        h("path.band", { d: `M${path(finite, "most")} L${path(finite.toReversed(), "least")} Z` }),
        h("path.mean", { d: `M${path(finite, "mean")}` }),
      ],
      points.filter((point) => point.nan + point.infinite > 0).map((point) => h("circle.odd", { cx: x(point), cy: 6, r: 4 })),
      points.map((point) => h("rect.spot", { x: x(point) - step / 2, y: 0, width: step, height: bottom, onclick: () => go(point.link) },
        h("title", `call ${point.call}, ${point.name}: ${point.range?.join(" to ") ?? "nothing finite"}`))),
      h("text", { x: LEFT, y: bottom + 16 }, `call ${points[0].call}`),
      h("text", { x: LEFT + WIDTH, y: bottom + 16, "text-anchor": "end" }, `call ${points.at(-1).call}`)),
    points.some((point) => point.nan + point.infinite > 0) && h("p.legend", "A red dot marks a NaN or an infinity."),
  ];
}
