// Folds leaves into a tree of groups. Among the children of a group, data flows only forwards.

/** A group with more is cut into runs, so that even a model with no modules folds. */
const MAX_CHILDREN = 48;
const RUN_LENGTH = 25;

function dependsOn(part, earlier) {
  const reached = new Set([part]);
  for (const next of reached) {
    if (next === earlier) return true;
    for (const before of next.before) reached.add(before);
  }
  return false;
}

function inRunningOrder(parts) {
  const ordered = new Set();
  const stack = [...parts].reverse();
  while (stack.length > 0) {
    const waiting = [...stack.at(-1).before].filter((part) => !ordered.has(part));
    if (waiting.length === 0) ordered.add(stack.pop());
    for (const part of waiting.reverse()) stack.push(part);
  }
  return [...ordered];
}

/** The leaves of each module at this depth. A module that is left and entered again is two. */
function splitByModule(leaves, depth) {
  const homes = new Map();
  const latest = new Map();
  for (const leaf of leaves) {
    const name = leaf.path[depth];
    const before = leaf.sources.map((source) => homes.get(source)).filter(Boolean);
    let home = name && latest.get(name);
    const closesCycle = (part) => part !== home && !home.before.has(part) && dependsOn(part, home);
    if (!home || before.some(closesCycle)) home = { leaves: [], before: new Set() };
    for (const part of before) if (part !== home) home.before.add(part);
    home.leaves.push(leaf);
    homes.set(leaf, home);
    latest.set(name, home);
  }
  return inRunningOrder(new Set(homes.values())).map((part) => part.leaves);
}

/** A number alone says little, so "0" is called "layer.0". */
function labelOf(path, start, end) {
  const isNumber = start > 0 && start < end && /^\d+$/.test(path[start]);
  return path.slice(isNumber ? start - 1 : start, end).join(".");
}

function makeGroup(label, path, children) {
  const leaves = children.flatMap((child) => child.leaves);
  const nodes = leaves.filter((leaf) => leaf.kind === "node");
  const group = { kind: "group", label, children, leaves, nodes, isOpen: false };
  group.module = path.join(".");
  group.depth = path.length;
  group.work = workOf(nodes);
  group.ms = sum(nodes, (node) => node.ms);
  for (const child of children) child.parent = group;
  return group;
}

function cutIntoRuns(items, path) {
  const isPort = (item) => item.kind === "input" || item.kind === "output";
  const ports = items.filter((item) => isPort(item) && item.path.length === 0);
  let runs = items.filter((item) => !ports.includes(item));
  const total = runs.length;
  for (let span = RUN_LENGTH; runs.length > MAX_CHILDREN; span *= RUN_LENGTH) {
    const shorter = runs;
    runs = Array.from({ length: Math.ceil(shorter.length / RUN_LENGTH) }, (_, index) => {
      const members = shorter.slice(index * RUN_LENGTH, (index + 1) * RUN_LENGTH);
      const label = `${index * span + 1}–${Math.min((index + 1) * span, total)}`;
      return members.length === 1 ? members[0] : makeGroup(label, path, members);
    });
  }
  const portsOf = (kind) => ports.filter((port) => port.kind === kind);
  return [...portsOf("input"), ...runs, ...portsOf("output")];
}

/** Modules that hold nothing but one another make one group, such as "encoder.layer". */
function groupLeaves(leaves, start = 0) {
  const path = leaves[0]?.path ?? [];
  let depth = start;
  while (depth < path.length && leaves.every((leaf) => leaf.path[depth] === path[depth])) ++depth;
  const module = path.slice(0, depth);
  const items = splitByModule(leaves, depth).map((part) =>
    part.length === 1 ? part[0] : groupLeaves(part, depth),
  );
  return makeGroup(labelOf(path, start, depth), module, cutIntoRuns(items, module));
}

function groupsWithin(group) {
  const inner = group.children.filter((child) => child.kind === "group");
  return inner.flatMap((child) => [child, ...groupsWithin(child)]);
}

/** The items that can be seen, in reading order. */
function shownWithin(group) {
  return group.children.flatMap((child) => (child.isOpen ? [child, ...shownWithin(child)] : child));
}
