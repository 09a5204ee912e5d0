// The place that is shown. All of it is in the address, so each place has a link and the browser's history works.

/** @typedef {Object<string, string|number|null|undefined>} Changes */

/** What the server has said of the traces and the devices. */
export const session = { traces: [], devices: [] };

/** These hold on every page. */
const LASTING = ["trace", "device0", "device1"];

/** @returns {Object<string, string>} */
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Changes} values */
function hash(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return "#" + new URLSearchParams(given).toString().replaceAll("%2C", ",");
}

/** @param {Changes} changes @returns {string} A link to this place with some changes. */
export const near = (changes) => hash({ ...place(), ...changes });

/** @param {Changes} values @returns {string} A link to another page. */
export const to = (values) => hash({ ...Object.fromEntries(LASTING.map((name) => [name, place()[name]])), ...values });

/** @param {string} link */
export const go = (link) => void (location.hash = link);

/** @param {string} link A small move, which gets no entry in the history. */
export const move = (link) => location.replace(link);

/** @returns {number} The trace whose calls are listed. */
export const shownTrace = () => (place().trace === "1" && session.traces.length > 1 ? 1 : 0);

/** @param {number} trace @returns {string} The device that recomputes its values; empty for those that it holds. */
export function deviceOf(trace = shownTrace()) {
  const chosen = place()[`device${trace}`] ?? String(session.traces[trace].device ?? "none");
  return session.devices[chosen] === undefined ? "" : chosen;
}
