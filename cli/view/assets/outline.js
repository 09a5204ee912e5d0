// The list of commands at the side, with its loops folded, and the search in it.

import { ask } from "./api.js";
import { fill, h, whole } from "./dom.js";
import { go, place, session, shownTrace, to } from "./place.js";

/** A loop of fewer steps starts open, where the outline is short. */
const SHORT = 40;

const list = document.getElementById("outline");
const search = document.getElementById("search");
/** The trace and the search that the list shows. */
let listed = null;
/** Settles when the matches of the latest search are in the list. */
let searching = null;

const overview = () => session.traces[shownTrace()].overview;

/** @param {Object} node A step. @param {number} rounds @param {number} last The last call that it stands for. */
function row(node, rounds = 1, last = node.first_call) {
  const step = overview().steps[node.step];
  const data = { "data-step": node.step, "data-first": node.first_call, "data-last": last };
  return h(`a.${step.kind}`, { href: to({ call: node.first_call }), title: step.name, ...data },
    h("span.name", step.name.replace(/^cl(Enqueue)?(?=[A-Z])/, "")),
    rounds > 1 && h("span.times", `× ${whole(rounds)}`),
    h("span.faint.number", node.first_call));
}

/** @param {Object} node @returns {number} */
const stepCount = (node) => (node.body ? node.body.reduce((sum, inner) => sum + stepCount(inner), 0) : 1);

/** @param {Object[]} nodes @param {?number} last The end of the outermost loop round them. */
function rows(nodes, last = null) {
  return nodes.map((node) => {
    if (!node.body) return row(node, 1, last ?? node.first_call);
    if (node.body.length === 1 && !node.body[0].body) return row(node.body[0], node.rounds, last ?? node.last_call);
    const inside = h("div", rows(node.body, last ?? node.last_call));
    const range = { first: node.first_call, last: node.last_call };
    inside.append(h("button", { onclick: () => listMatches(inside, range) }, "list every round"));
    return h("details", { open: stepCount(node) < SHORT },
      h("summary", h("span.name", `${whole(node.rounds)} rounds`), h("span.faint.number", `${node.first_call}–${node.last_call}`)),
      inside);
  });
}

/** @param {HTMLElement} element @param {Object} filter @param {number} skip */
async function listMatches(element, filter, skip = 0) {
  const asked = listed;
  const { count, commands } = await ask("search", { ...filter, skip });
  if (asked !== listed) return;
  if (skip === 0) fill(element, count === 0 && h("p.faint", "No command has that in its name."));
  element.append(...commands.map((command) => row(command)));
  const shown = skip + commands.length;
  if (shown < count) {
    const more = h("button", `${whole(count - shown)} more`);
    more.addEventListener("click", () => {
      more.remove();
      listMatches(element, filter, shown);
    });
    element.append(more);
  }
}

export function showOutline() {
  const text = search.value.trim();
  const key = JSON.stringify([to({}), text]);
  if (key === listed) return;
  listed = key;
  if (/^\d+$/.test(text)) {
    fill(list, h("a", { href: to({ call: text }) }, `Go to call ${text}`));
  } else if (text) {
    searching = listMatches(list, { text });
  } else {
    const rest = h("div");
    const first = (overview().outline.at(-1)?.last_call ?? 0) + 1;
    const more = overview().more_commands;
    fill(rest, more > 0 && h("button", { onclick: () => listMatches(rest, { first }) }, `${whole(more)} more`));
    fill(list, rows(overview().outline), rest);
  }
}

/** @param {?number} step Marks the row that stands for the shown call, which is of this step. */
export function markInOutline(step) {
  const call = Number(place().call);
  const all = [...list.querySelectorAll("a[data-step]")];
  const fitting = all.filter(({ dataset }) => Number(dataset.step) === step && dataset.first <= call && call <= dataset.last);
  const current = fitting.find(({ dataset }) => Number(dataset.first) === call) ?? fitting.at(-1);
  for (const link of all) link.toggleAttribute("aria-current", link === current);
  current?.scrollIntoView({ block: "nearest" });
}

export function startOutline() {
  search.addEventListener("input", showOutline);
  search.addEventListener("keydown", async (event) => {
    if (event.key !== "Enter") return;
    await searching;
    const first = list.querySelector("a");
    if (first) {
      go(first.hash);
      search.blur();
    }
  });
  addEventListener("hashchange", () => !place().call && markInOutline(null));
}
