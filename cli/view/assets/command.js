// One command: its arguments with their values, one of its buffers, and its source.

import { Part, ask } from "./api.js";
import { BufferView } from "./buffer.js";
import { access, h, size, summary, table, whole } from "./dom.js";
import { markInOutline } from "./outline.js";
import { deviceOf, go, near, place, session, shownTrace, to } from "./place.js";
import { SourceView } from "./source.js";

export class CommandPage {
  head = new Part();
  summaries = new Part();
  buffer = new BufferView();
  source = new SourceView();
  parts = [this.head, this.summaries, ...this.buffer.parts, ...this.source.parts];

  /** @param {Object<string, string>} at */
  async show(at) {
    const trace = shownTrace();
    await this.head.show([trace, at.call], async () => {
      this.command = null;
      const command = await ask("command", { call: at.call });
      if (at.call === place().call) this.command = command;
      return head(command);
    });
    const command = this.command;
    if (at.call !== place().call) return;
    if (!command) return this.parts.slice(1).forEach((part) => part.show(null, async () => null));
    markInOutline(command.step);
    this.source.show(place(), command);

    const runs = [{ trace, call: command.call, device: deviceOf(trace) }];
    if (command.twin) runs.push({ trace: 1 - trace, call: command.twin, device: deviceOf(1 - trace) });
    if (this.summaries.key !== JSON.stringify(runs)) this.buffer.clear();
    await this.summaries.show(runs, async (askSlowly) => {
      this.known = null;
      const answers = [];
      for (const run of runs) answers.push(await askSlowly("values", run));
      const changes = runs.length > 1 ? await Promise.all(command.arguments.map((one) => changeBetween(runs, one))) : null;
      if (at.call === place().call) this.known = { command, runs, answers, changes };
      // After "Try again", nothing else would show the buffer.
      setTimeout(() => this.#showBuffer());
      return [argumentTable(command, answers, changes), origin(runs, answers)];
    });
    this.#showBuffer();
  }

  #showBuffer() {
    if (this.known?.command !== this.command || this.summaries.key === null) return;
    const { command, runs, answers, changes } = this.known;
    const all = answers[0].arguments.filter((argument) => argument.memory);
    const isChanged = (argument) => (changes ? changes[argument.index] : argument.values.change)?.items > 0;
    const chosen = all.find((argument) => String(argument.index) === place().argument)
      ?? all.find(isChanged) ?? all.find((argument) => argument.writes) ?? all[0];
    const next = all[(all.indexOf(chosen) + 1) % all.length];
    for (const row of this.summaries.element.querySelectorAll("tr.link")) {
      row.toggleAttribute("aria-current", row.dataset.index === String(chosen.index));
      row.dataset.key = row.dataset.index === String(next.index) ? "a" : "";
    }
    if (chosen) this.buffer.show(place(), command, chosen, runs);
  }
}

/** @param {Object} run @param {number} argument @param {number} when 0 for before, 1 for after. */
export const version = (run, argument, when) => [run.trace, run.call, argument, when, run.device].join(".");

/** @param {Object[]} runs @param {Object} argument */
async function changeBetween(runs, argument) {
  if (!argument.memory) return null;
  const [left, right] = runs.map((run) => version(run, argument.index, 1));
  return (await ask("compare", { left, right })).change;
}

/** @param {Object} command */
function head(command) {
  const { alike } = command;
  const step = (call, key, text, title, link) =>
    call ? h("a.button", { href: "#", "data-key": key, title: `${title} (${key})`, onclick: (event) => follow(event, link(call)) }, text)
      : h("span.button.faint", text);
  const other = (call) => to({ call });
  // The same buffer and view stay, so that one can watch it change.
  const same = (call) => near({ call, step: null });
  const groups = command.local_size.length > 0 ? `in groups of ${command.local_size.join(" × ")}` : "in groups that the driver chooses";
  const hasOffset = command.global_offset.some((offset) => offset > 0);
  return [
    h("div.bar",
      h("h1", command.kernel ?? command.function),
      alike && alike.count > 1 && h("span",
        step(alike.previous, "[", "‹", "The one before", same),
        ` ${whole(alike.position + 1)} of ${whole(alike.count)} `,
        step(alike.next, "]", "›", "The one after", same)),
      h("span.push", step(command.previous, "k", "↑", "The previous command", other), ` call ${command.call} `,
        step(command.next, "j", "↓", "The next command", other))),
    command.kernel
      ? h("p.faint", `${command.global_size.join(" × ") || 1} work-items, ${groups}`, hasOffset && `, from (${command.global_offset})`)
      : h("p.mono.faint", command.text),
    command.stack && stack(command.stack),
    session.traces.length > 1 && !command.twin && h("p.doubt", "The other trace has no such command."),
  ];
}

/** @param {Object[]} frames Of the host's call stack, innermost first. */
function stack(frames) {
  const [first, ...callers] = frames.map((frame) => {
    const where = frame.file && frame.line ? `${frame.file}:${frame.line}` : `${frame.module}+0x${frame.offset.toString(16)}`;
    return frame.function ? `${frame.function} at ${where}` : where;
  });
  if (callers.length === 0) return h("p.faint", "Called in ", h("code", first));
  return h("details", h("summary.faint", "Called in ", h("code", first)), h("pre", callers.map((caller) => `from ${caller}`).join("\n")));
}

/** @param {Event} event @param {string} link */
function follow(event, link) {
  event.preventDefault();
  go(link);
}

/** @param {Object} command @param {Object[]} answers @param {?Object[]} changes Between the two traces. */
function argumentTable(command, answers, changes) {
  const rows = answers[0].arguments.filter((argument) => argument.memory).map((argument) => {
    const { memory, values } = argument;
    const change = changes ? changes[argument.index] : values.change;
    const versions = changes ? answers.map((answer) => answer.arguments[argument.index]?.values?.after) : [values.before, values.after];
    const choose = () => go(near({ argument: argument.index, index: null, as: null, width: null, column: null }));
    return h("tr.link", { "data-index": argument.index, tabindex: 0, onclick: choose, onkeydown: (event) => event.key === "Enter" && choose() },
      h("td", { title: argument.declaration }, h("code", h("b", argument.name))),
      h("td", h("a", { href: to({ object: memory.object }), title: "Its history", onclick: (event) => event.stopPropagation() }, argument.value),
        h("span.faint", ` ${memory.pixels ? memory.description : `${memory.layout.name}, ${size(memory.bytes)}`}`)),
      h("td", access(argument)),
      h("td", !changes && values.was_unwritten ? h("span.faint", { title: "A replay has zeros there" }, "never written") : summary(versions[0])),
      h("td", change?.items === 0 ? h("span.faint", "the same") : summary(versions[1])),
      h("td.number", change?.items > 0 && `${whole(change.items)} of ${whole(values.items)}`));
  });
  const others = command.arguments.filter((argument) => !argument.memory).map((argument) => {
    const twin = answers[1]?.arguments[argument.index];
    return h("code", { title: argument.declaration }, h("span.faint", `${argument.name} = `), argument.value,
      twin && twin.value !== argument.value && h("span.bad", ` ≠ ${twin.value}`));
  });
  const names = [shownTrace(), 1 - shownTrace()].map((trace) => `after, in ${session.traces[trace]?.name}`);
  const titles = changes ? [...names, "#differ"] : ["before", "after", "#changed"];
  return [rows.length > 0 && table(["argument", "memory", "may", ...titles], rows), others.length > 0 && h("div.values", others)];
}

/** @param {Object[]} runs @param {Object[]} answers */
function origin(runs, answers) {
  return answers.filter((answer) => answer.arguments.some((argument) => argument.memory)).map((answer, index) => h("p.faint",
    runs.length > 1 && `${session.traces[runs[index].trace].name}: `,
    answer.device ? `Recomputed on ${answer.device}. ` : !runs[index].device && "As recorded. ",
    answer.doubt && h("span.doubt", `${answer.doubt[0].toUpperCase()}${answer.doubt.slice(1)}.`)));
}
