// Puts numbers, times and addresses into words.

const MINUTE = 60_000;
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 1440 * MINUTE], ["hour", 60 * MINUTE], ["minute", MINUTE]];
const relative = new Intl.RelativeTimeFormat("en", { numeric: "always", style: "short" });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/**
 * Returns a time such as "5 min. ago" or "in 2 hr.". One that is more than a week away is given as a date.
 * @param {string} time
 * @returns {string}
 */
export function fromNow(time) {
  const ahead = Date.parse(time) - Date.now();
  if (Math.abs(ahead) > 7 * 1440 * MINUTE) return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
  const unit = UNITS.find(([, length]) => Math.abs(ahead) >= length);
  if (!unit) return ahead > 5_000 ? "in a moment" : "just now";
  return relative.format(Math.round(ahead / unit[1]), unit[0]);
}

/**
 * @param {string} time
 * @param {string} [timeZone] By default it is the browser's.
 * @returns {string}
 */
export function dateAndTime(time, timeZone) {
  return new Date(time).toLocaleString(undefined, { weekday: "short", day: "numeric", month: "short", hour: "numeric", minute: "2-digit", timeZone });
}

/**
 * @param {number} milliseconds
 * @returns {string}
 */
export function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 60) return seconds === 0 ? "under 1 s" : `${seconds} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * @param {number} number
 * @returns {string}
 */
export function amount(number) {
  return compact.format(number);
}

/**
 * @param {Spent} spent
 * @returns {number}
 */
export function tokens(spent) {
  return spent.input_tokens + spent.output_tokens;
}

/**
 * @param {number} usd
 * @returns {string}
 */
export function dollars(usd) {
  return usd > 0 && usd < 0.01 ? "<$0.01" : usd.toLocaleString("en", { style: "currency", currency: "USD" });
}

/**
 * Returns a cost, and never passes calls with no known price off as free.
 * @param {Spent} spent
 * @returns {string}
 */
export function cost(spent) {
  if (spent.unpriced_calls === 0) return dollars(spent.cost_usd);
  return spent.cost_usd < 0.01 ? "unknown" : `over ${dollars(spent.cost_usd)}`;
}

/**
 * @param {Spent} spent
 * @returns {string}
 */
export function spending(spent) {
  const price = cost(spent);
  return `${count(spent.steps, "step")} · ${amount(tokens(spent))} tokens · ${price === "unknown" ? "cost unknown" : price}`;
}

/**
 * @param {string} path
 * @returns {string}
 */
export function folderName(path) {
  return path.split("/").pop() || path;
}

/**
 * Shows the characters that could hide or reorder a part of a command.
 * @param {string} text
 * @returns {string}
 */
export function withVisibleControls(text) {
  return text.replace(/\r\n/g, "\n").replace(/(?![\n\t]|\u200c|\u200d)[\p{Cc}\p{Cf}]/gu, codePoint);
}

/**
 * Shows only the characters that force the direction of the text after them. Prose has a use for the other invisible ones.
 * @param {string} text
 * @returns {string}
 */
export function withVisibleOverrides(text) {
  return text.replace(/[\u202d\u202e]/g, codePoint);
}

/**
 * @param {string} character
 * @returns {string}
 */
function codePoint(character) {
  return `‹U+${(character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}›`;
}

/**
 * A request has a card of its own here, so the command that would answer it is of no use.
 * @param {string} reason
 * @returns {string}
 */
export function withoutCommandHint(reason) {
  return reason.replace(/\.? Answer with `hakase .*$/s, "");
}

/**
 * Joins the parts of a path, each of them encoded.
 * @param {...string} parts
 * @returns {string}
 */
export function pathOf(...parts) {
  return `/${parts.map(encodeURIComponent).join("/")}`;
}

/**
 * Returns the address of one of the dashboard's pages.
 * @param {...string} parts
 * @returns {string}
 */
export function pageLink(...parts) {
  return `#${pathOf(...parts)}`;
}
