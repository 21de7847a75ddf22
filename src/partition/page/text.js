// Text and numbers for people. All that comes from a model reaches the page through `element`.

/** Spells out controls, and the marks that hide or that turn the text around them. */
function visible(text) {
  const spell = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu, spell);
}

/** `kind` is such as "span.note". Strings become text, and what is false or empty is left out. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  if (classes.length > 0) made.className = classes.join(" ");
  for (const child of children.flat()) {
    if (child) made.append(typeof child === "string" ? visible(child) : child);
  }
  return made;
}

function coloured(made, backend) {
  if (backend) made.dataset.backend = backend;
  return made;
}

const byId = (id) => document.getElementById(id);
const sum = (items, amountOf) => items.reduce((total, item) => total + amountOf(item), 0);
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const rounded = (number) => Number(number.toPrecision(3));
const duration = (ms) => (ms < 1 ? `${rounded(1000 * ms)} µs` : `${rounded(ms)} ms`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Such as "1.2 GFLOP". */
function scaled(amount, unit) {
  const prefixes = ["", "k", "M", "G", "T", "P"];
  let step = 0;
  for (; amount >= 999.5 && step + 1 < prefixes.length; ++step) amount /= 1000;
  return `${rounded(amount)} ${prefixes[step]}${unit}`;
}

/** Only all is 100%, and only nothing is 0%. */
function percent(part, whole) {
  if (part === 0) return "0%";
  if (part === whole) return "100%";
  const share = (100 * part) / whole;
  return share < 0.1 ? "<0.1%" : `${Math.min(share, 99.9).toFixed(1)}%`;
}

/** The arithmetic of some nodes: the FLOPs that are known, and how many nodes have others. */
function workOf(nodes) {
  const unknown = nodes.filter((node) => !node.flops_are_known).length;
  return { flops: sum(nodes, (node) => node.flops), unknown };
}

const isIdle = (work) => work.flops === 0 && work.unknown === 0;

function flopCount({ flops, unknown }) {
  if (unknown === 0) return scaled(flops, "FLOP");
  return flops === 0 ? "unknown FLOPs" : `${scaled(flops, "FLOP")} + unknown`;
}

function workShare(part, whole) {
  if (whole.unknown === 0 || isIdle(part)) return percent(part.flops, whole.flops);
  return part.flops === whole.flops && part.unknown === whole.unknown ? "100%" : "unknown";
}

/** A map from each key to the items that have it. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
