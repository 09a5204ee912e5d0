// The frame of the viewer: its pages, the choice of devices, and the keys.

import { ask, cancelAll } from "./api.js";
import { CommandPage } from "./command.js";
import { fill, h, select } from "./dom.js";
import { FindingsPage, startQuickSearches } from "./findings.js";
import { HistoryPage } from "./history.js";
import { showOutline, startOutline } from "./outline.js";
import { OverviewPage } from "./overview.js";
import { deviceOf, go, near, place, session, shownTrace, to } from "./place.js";
import { TimelinePage } from "./timeline.js";

/** A page has `parts`, each with an element, and `show(place)`. */
let page = null;

/** @param {Object<string, string>} at */
function pageFor(at) {
  if (at.call) return CommandPage;
  if (at.object) return HistoryPage;
  return { timeline: TimelinePage, findings: FindingsPage }[at.page] ?? OverviewPage;
}

/** @param {string} label A narrow list cuts off its end, which tells drivers apart. */
const driverFirst = (label) => label.replace(/^(.*) \(([^()]*)\)$/, "$2: $1");

function showHeader() {
  const pages = [["Overview", null, OverviewPage], ["Timeline", "timeline", TimelinePage], ["Findings", "findings", FindingsPage]];
  fill(document.getElementById("pages"), pages.map(([title, name, kind]) =>
    h("a", { href: to({ page: name }), "data-key": title[0].toLowerCase(), "aria-current": page instanceof kind && "page" }, title)));
  const devices = [...session.devices.map((label, index) => [String(index), driverFirst(label)]), ["none", "no device: only recorded values"]];
  fill(document.getElementById("traces"), session.traces.map((trace, index) => h("span",
    h("a", { href: to({ trace: index || null }), "aria-current": index === shownTrace() && "true" }, trace.name), " ",
    select("on", devices, deviceOf(index) || "none", (device) => go(near({ [`device${index}`]: device }))))));
}

function show() {
  const at = place();
  const Page = pageFor(at);
  const main = document.getElementById("main");
  if (!(page instanceof Page)) {
    page?.parts.forEach((part) => part.leave());
    page = new Page();
    fill(main, page.parts.map((part) => part.element));
    main.scrollTop = 0;
  }
  document.title = `${at.call ? `call ${at.call} · ` : ""}${session.traces[shownTrace()].name} · cltrace`;
  showHeader();
  showOutline();
  page.show(at);
}

/** @param {KeyboardEvent} event A control with `data-key` is pressed by that key. */
function onKey(event) {
  if (event.key === "Escape") {
    cancelAll();
    document.activeElement?.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=range]), select")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("search").focus();
  } else if (event.key === "?") {
    document.getElementById("keys").showModal();
  } else {
    const controls = [...document.querySelectorAll("[data-key]")];
    const first = event.key === "j" && !place().call ? document.querySelector("#outline a") : null;
    (controls.find((control) => control.dataset.key === event.key) ?? first)?.click();
  }
}

function toggleTheme() {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  dispatchEvent(new Event("resize"));
}

Object.assign(session, await ask("session"));
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
document.getElementById("theme").addEventListener("click", toggleTheme);
document.getElementById("show-keys").addEventListener("click", () => document.getElementById("keys").showModal());
startOutline();
startQuickSearches();
show();
