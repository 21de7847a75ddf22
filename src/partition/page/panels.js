// The overview on the left, and the details of the selected item on the right.

const ROWS_AT_FIRST = 6;
const ROWS_PER_CLICK = 100;

const note = (text) => text && element("span.note", text);
const code = (text) => text && element("span.note.code", text);
const figure = (text) => text && element("span.figure", text);
const line = (text, amount) => element("span.line", text, figure(amount));

/** A button if there is an action. */
function row(action, backend, ...children) {
  const made = coloured(element(action ? "button.row" : "div.row", ...children), backend);
  if (action) made.addEventListener("click", () => action(made));
  return made;
}

/** A heading and a row for each item, of which only the first are made until more are asked for. */
function section(title, items, rowOf) {
  if (items.length === 0) return null;
  const made = element("section", element("h2", title));
  const extend = (start, end) => {
    const rows = items.slice(start, end).map(rowOf);
    made.append(...rows);
    if (end >= items.length) return rows[0];
    const showMore = (button) => {
      button.remove();
      extend(end, end + ROWS_PER_CLICK).focus();
    };
    made.append(row(showMore, "", element("span.more", `${items.length - end} more`)));
    return rows[0];
  };
  extend(0, ROWS_AT_FIRST);
  return made;
}

function shareBar(name, part, whole, text = percent(part, whole)) {
  const filled = element("span");
  filled.style.width = part > 0 ? `max(2px, ${(100 * part) / whole}%)` : 0;
  const bar = element("span.bar", filled);
  return element("span.share.note", element("span", name), bar, figure(text));
}

function workBar(part, whole) {
  const text = workShare(part, whole);
  if (whole.unknown === 0) return shareBar("FLOPs", part.flops, whole.flops, text);
  return shareBar("FLOPs", text === "100%" ? 1 : 0, 1, text);
}

/** `show(leaves)` gives the action that highlights those. */
function backendSection(model, nodes, show) {
  const members = grouped(nodes, (node) => node.backend);
  const used = model.backends.filter((backend) => members.has(backend));
  return section("Back ends", used, (backend) => {
    const own = members.get(backend);
    const share = (name, amountOf) => shareBar(name, sum(own, amountOf), sum(nodes, amountOf));
    return row(show(own), backend, line(element("b", backend), counted(own.length, "node")), [
      share("nodes", () => 1),
      workBar(workOf(own), workOf(nodes)),
      model.ms > 0 && share("time", (node) => node.ms),
    ]);
  });
}

function reasonSection(title, entries, show) {
  const groups = [...grouped(entries, (entry) => entry.reason)];
  groups.sort((one, other) => other[1].length - one[1].length);
  return section(title, groups, ([reason, members]) => {
    const sources = [...new Set(members.map((member) => member.source))].filter(Boolean);
    const others = sources.length > 1 ? ` and ${sources.length - 1} more` : "";
    const ops = [...new Set(members.map((member) => member.op))];
    return row(show(members.flatMap((member) => member.leaves)), members[0].backend, [
      line(element("b.clipped", ops.join(", ")), counted(members.length, "node")),
      element("span", reason),
      code(sources.length > 0 && sources[0] + others),
    ]);
  });
}

function contestRow(contest, show) {
  const part = contest.repeats > 0 ? `One of ${contest.repeats} blocks, from` : "From";
  const subject = contest.nodes.length > 0 ? `${part} ${contest.nodes[0]}` : "The whole model";
  const entries = contest.entries.flatMap(({ candidate, ms, failure, error }) => [
    coloured(note(line(candidate, failure ? "dropped out" : duration(ms))), candidate),
    note(failure || (error ? `error ${error.toPrecision(2)}` : "")),
  ]);
  const action = contest.leaves.length > 0 && show(contest.leaves);
  return row(action, "", line(subject, `${contest.winner} wins`), entries);
}

function layerRow(layer, model, show) {
  const [first, ...others] = layer.nodes;
  const name = first && first + (others.length > 0 ? ` and ${others.length} more` : "");
  const action = layer.leaves.length > 0 && show(layer.leaves);
  return row(action, layer.backend, [
    line(name || layer.kernel, duration(layer.ms)),
    note(joined(`${percent(layer.ms, model.ms)} of the time`, name && layer.kernel)),
  ]);
}

function regionRow(region, show) {
  const ends = (word, values) =>
    code(`${word} ${values.slice(0, 2).map((value) => value.type).join(", ") || "nothing"}` +
      (values.length > 2 ? ` and ${values.length - 2} more` : ""));
  const size = region.engine_bytes > 0 && scaled(region.engine_bytes, "B");
  return row(show(region.leaves), region.backend, [
    line(joined(region.label, region.backend), joined(counted(region.leaves.length, "node"), size)),
    ends("in", region.inputs),
    ends("out", region.outputs),
  ]);
}

function overviewOf(model, show) {
  const slowest = [...model.layers].sort((one, other) => other.ms - one.ms);
  const undecided = model.contenders.length > 0 && model.contests.length === 0;
  return element("div", [
    backendSection(model, model.nodes, show),
    undecided && note(`Compiling would time ${model.contenders.join(" against ")}.`),
    section("Unavailable", model.unavailable, ({ backend, reason }) =>
      row(null, backend, line(backend), note(reason))),
    reasonSection("Fallbacks", model.nodes.filter((node) => node.reason), show),
    section("Contest", [...model.contests].reverse(), (contest) => contestRow(contest, show)),
    section("Slowest layers", slowest, (layer) => layerRow(layer, model, show)),
    ...PRECISION_LISTS.map(({ key, title }) => reasonSection(title, model[key], show)),
    section("Regions", model.regions, (region) => regionRow(region, show)),
  ]);
}

function facts(pairs) {
  const entryOf = ([name, value]) => (value ? [element("dt", name), element("dd", value)] : []);
  return element("dl", pairs.flatMap(entryOf));
}

function costsOf({ leaves, ms }, model) {
  const work = workOf(leaves.filter((leaf) => leaf.kind === "node"));
  const share = model.work.unknown === 0 && workShare(work, model.work);
  return [
    ["FLOPs", !isIdle(work) && joined(flopCount(work), share)],
    ["Time", ms > 0 && joined(duration(ms), percent(ms, model.ms))],
  ];
}

function leafDetails(leaf, model, { show, go }) {
  const link = (other, name, type) =>
    row(other && (() => go(other)), other?.backend, line(name), code(type));
  const reason = (title, text) => element("p.reason", element("b", title), text);
  const uses = leaf.outputs.flatMap((value) => value.readers.map((reader) => [reader, value]));
  return [
    element("h2.name", leaf.name),
    note(leaf.kind === "node" ? leaf.op : `An ${leaf.kind} of the model`),
    leaf.reason && coloured(reason("Fell back", leaf.reason), leaf.backend),
    ...leaf.notes.map((one) => reason(one.title, one.reason)),
    facts([
      ["Back end", joined(leaf.backend, leaf.region?.label)],
      ["Made from", leaf.source_op],
      ["Module", leaf.module],
      ["Source", leaf.source !== leaf.name && leaf.source],
      ["Gives", leaf.outputs.map((value) => value.type).join(", ")],
      ...costsOf(leaf, model),
    ]),
    section("Reads", leaf.inputs, ({ maker, name, type }) => link(maker, name || "constant", type)),
    section("Read by", uses, ([reader, value]) => link(reader, reader.name, value.type)),
    section("Runs in", leaf.layers, (layer) => layerRow(layer, model, show)),
  ];
}

function groupDetails(group, model, { show }) {
  return [
    element("h2.name", group.label),
    facts([["Module", group.module], ["Nodes", `${group.nodes.length}`], ...costsOf(group, model)]),
    backendSection(model, group.nodes, show),
    reasonSection("Fallbacks", group.nodes.filter((node) => node.reason), show),
  ];
}

function help() {
  return [
    element("h2", "Keys"),
    facts([
      ["/", "Search"],
      ["Enter", "Next match, or with Shift the one before"],
      ["↑ ↓", "Go through the graph"],
      ["→ ←", "Unfold and fold"],
      ["+ −", "Zoom"],
      ["Esc", "Clear the matches"],
    ]),
    element("h2", "Edges"),
    note("A dashed edge leads from one back end to another."),
  ];
}

function detailsOf(item, model, actions) {
  if (!item) return element("div", help());
  return element("div", (item.kind === "group" ? groupDetails : leafDetails)(item, model, actions));
}
