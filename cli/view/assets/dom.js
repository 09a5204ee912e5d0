// Makes elements and words numbers. Text only ever becomes text nodes, so nothing in a trace can become markup.

const SVG = new Set(["svg", "rect", "line", "path", "text", "circle", "title"]);

/**
 * @param {string} spec A tag with its classes, such as "td.number.faint".
 * @param {...*} parts Children, lists of them, and objects of attributes; null and false are left out.
 * @returns {HTMLElement}
 */
export function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (typeof part !== "object" || part instanceof Node) element.append(part);
    else setAttributes(element, part);
  }
  return element;
}

/** @param {HTMLElement} element @param {Object<string, *>} attributes */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
}

/** @param {HTMLElement} element @param {...*} parts Its new children, as for h(). */
export function fill(element, ...parts) {
  element.replaceChildren(...h("div", parts).childNodes);
}

/** @param {string[]} titles One that starts with # is of numbers. @param {HTMLElement[]} rows */
export function table(titles, rows) {
  const head = titles.map((title) => (title.startsWith("#") ? h("th.number", title.slice(1)) : h("th", title)));
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", rows)));
}

/** @param {string} title @param {[string, string][]} choices Values with their names. @param {string} chosen @param {function(string): void} change */
export function select(title, choices, chosen, change) {
  const options = choices.map(([value, name]) => h("option", { value, selected: value === chosen }, name));
  return h("label", title, h("select", { onchange: (event) => change(event.target.value) }, options));
}

/** @param {string} text With code between backticks. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 === 1 ? h("code", part) : part));
}

/** @param {number} number */
export const whole = (number) => number.toLocaleString("en");

/** @param {number} number With about as many digits as a reader takes in. */
export function rounded(number) {
  if (Number.isInteger(number) && Math.abs(number) < 1e12) return String(number);
  const isModest = Math.abs(number) >= 1e-3 && Math.abs(number) < 1e6;
  return isModest ? String(Number(number.toPrecision(5))) : number.toExponential(3);
}

/** @param {number} number @param {number} base @param {string[]} units */
function scaled(number, base, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(number) / Math.log(base))));
  return `${Number((number / base ** power).toPrecision(4))} ${units[power]}`;
}

/** @param {number} bytes In binary units where they are exact, as in the terminal. */
export function size(bytes) {
  const binary = scaled(bytes, 1024, ["bytes", "KiB", "MiB", "GiB"]);
  return binary.includes(".") ? scaled(bytes, 1000, ["bytes", "kB", "MB", "GB"]) : binary;
}

/** @param {number} nanoseconds */
export const duration = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);

/** @param {{reads: boolean, writes: boolean}} use */
export const access = (use) => [use.reads && "reads", use.writes && "writes"].filter(Boolean).join(", ");

/** @param {?Object[]} all The statistics of a buffer, one for each member of a struct. */
export function summary(all) {
  if (!all) return h("span.faint", "not known");
  const MAX_MEMBERS = 6;
  const lines = all.slice(0, MAX_MEMBERS).map((one) => {
    const isUniform = one.range?.[0] === one.range?.[1] && one.nan + one.infinite === 0;
    const short = [one.least ?? 0, one.most ?? 0].map(rounded);
    const ends = short[0] === short[1] ? one.range : short;
    const range = isUniform ? `${one.count > 1 ? "all " : ""}${one.range?.[0]}` : ends?.join(" … ");
    return h("div",
      one.member && h("span.faint", `${one.member} `),
      one.range && [range, !isUniform && h("span.faint", ` mean ${rounded(one.mean)}`)],
      one.nan > 0 && h("span.bad", ` ${whole(one.nan)} NaN`),
      one.infinite > 0 && h("span.bad", ` ${whole(one.infinite)} infinite`));
  });
  return [lines, all.length > MAX_MEMBERS && h("div.faint", `and ${all.length - MAX_MEMBERS} more members`)];
}
