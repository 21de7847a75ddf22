// Turns the report into leaves: the model's inputs, its nodes and its outputs, linked both ways.

const MAX_MODULE_DEPTH = 24;
const MAX_LOOSE_PORTS = 8;

/** The report's lists about precision: the tag of a node in one, and the words for it. */
const PRECISION_LISTS = [
  { key: "kept_in_fp32", tag: "fp32", title: "Kept in fp32" },
  { key: "kept_in_float", tag: "float", title: "Not quantized" },
  { key: "quantized", tag: "quantized", title: "Quantized" },
];

function makeLeaf(kind, fields) {
  const blank = { module: "", inputs: [], outputs: [], ms: 0, layers: [], notes: [] };
  const leaf = { ...blank, ...fields, kind, sources: [], targets: [] };
  leaf.path ??= leaf.module.split(".", MAX_MODULE_DEPTH).filter(Boolean);
  leaf.leaves = [leaf];
  return leaf;
}

function makePorts(kind, ports) {
  const path = ports.length > MAX_LOOSE_PORTS ? [`${kind}s`] : [];
  return ports.map((port) => makeLeaf(kind, { ...port, path }));
}

function link(leaves) {
  for (const leaf of leaves) {
    for (const value of leaf.outputs) value.maker = leaf;
    for (const value of new Set(leaf.inputs)) value.readers.push(leaf);
    leaf.sources = [...new Set(leaf.inputs.map((value) => value.maker))].filter(Boolean);
    for (const source of leaf.sources) source.targets.push(leaf);
  }
}

/**
 * Times and precisions go by the model's names. One of its nodes may have become "a", "a#2" and so
 * on, which the operator tells apart if it is known.
 */
function nodeFinder(nodes) {
  const byName = grouped(nodes, (node) => node.name);
  const byStem = grouped(nodes, (node) => node.name.replace(/#\d+$/, ""));
  return (name, op, backend) => {
    const named = byStem.get(name) ?? byName.get(name) ?? [];
    const placed = named.filter((node) => !backend || node.backend === backend);
    const exact = placed.filter((node) => node.op === op);
    return exact.length > 0 ? exact : placed;
  };
}

function addTimes(layers, find) {
  for (const layer of layers) {
    const found = layer.nodes.flatMap((name) => find(name, layer.kernel, layer.backend));
    layer.leaves = [...new Set(found)];
    for (const node of layer.leaves) {
      node.layers.push(layer);
      node.ms += layer.ms / layer.leaves.length;
    }
  }
}

function addPrecisions(report, find) {
  for (const list of PRECISION_LISTS) {
    for (const entry of report[list.key]) {
      entry.leaves = find(entry.name, entry.op);
      for (const node of entry.leaves) {
        const isNoted = node.notes.some((note) => note.key === list.key);
        if (!isNoted) node.notes.push({ ...list, reason: entry.reason });
      }
    }
  }
}

function searchText(leaf) {
  const { name, op, source_op, module, source, backend, reason } = leaf;
  const notes = leaf.notes.flatMap((note) => [note.title, note.reason]);
  const types = leaf.outputs.map((value) => value.type);
  const parts = [name, op, source_op, module, source, backend, reason, ...notes, ...types];
  return visible(parts.join(" ")).toLowerCase();
}

function readModel(report) {
  const values = report.values.map((value) => ({ ...value, readers: [] }));
  const withValues = (owner) => ({
    ...owner,
    inputs: owner.inputs.map((position) => values[position]),
    outputs: owner.outputs.map((position) => values[position]),
  });
  const inputs = report.inputs.map((at) => ({ name: values[at].name, outputs: [values[at]] }));
  const outputs = report.outputs.map(({ name, value }) => ({ name, inputs: [values[value]] }));
  const nodes = report.nodes.map((node) => makeLeaf("node", withValues(node)));
  const leaves = [...makePorts("input", inputs), ...nodes, ...makePorts("output", outputs)];
  link(leaves);

  const byName = new Map(nodes.map((node) => [node.name, node]));
  const named = (names) => names.map((name) => byName.get(name)).filter(Boolean);
  const regions = report.regions.map((region, index) => ({
    ...withValues(region),
    label: `Region ${index}`,
    leaves: named(region.nodes),
  }));
  for (const region of regions) for (const node of region.leaves) node.region = region;
  for (const contest of report.contests) contest.leaves = named(contest.nodes);

  const find = nodeFinder(nodes);
  addTimes(report.layers, find);
  addPrecisions(report, find);
  for (const leaf of leaves) leaf.text = searchText(leaf);
  const work = workOf(nodes);
  return { ...report, nodes, leaves, regions, work, ms: sum(report.layers, (layer) => layer.ms) };
}
