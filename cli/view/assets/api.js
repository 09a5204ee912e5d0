// Asks the server, and fills the parts of a page with the answers. Slow requests show progress and can be cancelled.

import { fill, h } from "./dom.js";
import { shownTrace } from "./place.js";

const PROGRESS_MS = 250;

/** @param {string} route @param {Object<string, *>} parameters */
function address(route, parameters) {
  const given = Object.entries({ trace: shownTrace(), ...parameters }).filter(([, value]) => (value ?? "") !== "");
  return `api/${route}?${new URLSearchParams(given)}`;
}

/** @param {string} route @param {Object<string, *>} parameters @returns {Promise<*>} */
export async function ask(route, parameters = {}) {
  const response = await fetch(address(route, parameters)).catch(() => {
    throw new Error("cltrace view has ended.");
  });
  if (response.headers.get("Content-Type") === "image/png") return response.blob();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** The names of the jobs that are under way. */
const running = new Set();

/** @param {string} job */
const cancel = (job) => ask("cancel", { of: job }).catch(() => {});

export const cancelAll = () => running.forEach(cancel);

/** A part of a page that is built anew only when what it depends on has changed. */
export class Part {
  /** @param {string} spec As for h(). */
  constructor(spec = "section") {
    this.element = h(spec);
    this.key = null;
    this.jobs = new Set();
    this.shown = Promise.resolve();
  }

  /**
   * @param {*} dependencies
   * @param {function(function(string, Object): Promise<*>): Promise<*>} build Gets an ask() for slow requests.
   * @returns {Promise<void>} Settled once the part shows this.
   */
  show(dependencies, build) {
    const key = JSON.stringify(dependencies);
    if (key !== this.key) {
      this.leave();
      this.key = key;
      this.shown = this.#build(key, build);
    }
    return this.shown;
  }

  /** Its answers are no longer wanted. */
  leave() {
    this.key = null;
    this.jobs.forEach(cancel);
  }

  async #build(key, build) {
    let content;
    this.element.setAttribute("aria-busy", "true");
    try {
      content = await build((route, parameters) => this.#askSlowly(key, route, parameters));
    } catch (error) {
      const again = h("button", { onclick: () => (this.shown = this.#build(key, build)) }, "Try again");
      content = h("p.doubt", { role: "alert" }, error.message === "cancelled" ? "Cancelled. " : `${error.message} `, again);
    }
    if (key !== this.key) return;
    this.element.removeAttribute("aria-busy");
    fill(this.element, content);
  }

  async #askSlowly(key, route, parameters) {
    if (key !== this.key) throw new Error("cancelled");
    const job = crypto.randomUUID();
    const bar = h("progress");
    const message = h("span", "Working");
    const busy = h("div.busy", { role: "status" }, bar, message, h("button", { onclick: () => cancel(job) }, "Cancel"));
    const timer = setInterval(async () => {
      if (key !== this.key) return void cancel(job);
      if (!busy.isConnected) fill(this.element, busy);
      const progress = await ask("progress", { of: job }).catch(() => ({}));
      if (progress.message) message.textContent = progress.message[0].toUpperCase() + progress.message.slice(1);
      if (progress.calls > 0) bar.value = Math.min(1, progress.calls / progress.all_calls);
    }, PROGRESS_MS);
    this.jobs.add(job);
    running.add(job);
    try {
      return await ask(route, { ...parameters, job });
    } finally {
      clearInterval(timer);
      this.jobs.delete(job);
      running.delete(job);
    }
  }
}
