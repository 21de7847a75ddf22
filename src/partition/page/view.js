// Draws the tree of groups. An open group is laid out by itself, and again only when it changes.

const BOX = { width: 156, height: 40 };
const FOLDED_HEIGHT = 50;
const PADDING = 16;
const HEADER_HEIGHT = 10;
const SVG = "http://www.w3.org/2000/svg";

function backendBar(nodes) {
  const parts = [...grouped(nodes, (node) => node.backend)].map(([backend, members]) => {
    const part = coloured(element("span"), backend);
    part.style.flexGrow = members.length;
    return part;
  });
  return element("span.bar", parts);
}

function captionOf(item) {
  const time = item.ms > 0 && duration(item.ms);
  if (item.kind === "group") {
    const nodes = item.nodes.length;
    const size = nodes > 0 ? counted(nodes, "node") : counted(item.leaves.length, "tensor");
    return [item.label, joined(size, time || (!isIdle(item.work) && flopCount(item.work)))];
  }
  if (item.kind !== "node") return [item.name, (item.outputs[0] ?? item.inputs[0]).type];
  const within = labelOf(item.path, item.parent.depth, item.path.length);
  return [item.op, joined(time, within || item.name.split("/").at(-1))];
}

/** The edges among a group's children. Those from outside start at `entry`, and so for `exit`. */
function edgesWithin(group, entry, exit) {
  const owners = new Map();
  for (const child of group.children) for (const leaf of child.leaves) owners.set(leaf, child.cell);
  const edges = new Map();
  const add = (from, to, source, target) => {
    if (from === to) return;
    if (!edges.has(from)) edges.set(from, new Map());
    if (!edges.get(from).has(to)) edges.get(from).set(to, { from, to, crosses: false });
    const crosses = source.backend && target.backend && source.backend !== target.backend;
    if (crosses) edges.get(from).get(to).crosses = true;
  };
  for (const [leaf, cell] of owners) {
    for (const source of leaf.sources) add(owners.get(source) ?? entry, cell, source, leaf);
    for (const target of leaf.targets) if (!owners.has(target)) add(cell, exit, leaf, target);
  }
  return [...edges.values()].flatMap((targets) => [...targets.values()]);
}

function pathOf({ route }) {
  const [from, to] = [route[0], route.at(-1)];
  let path = `M${from.x} ${from.top + from.height}`;
  for (let index = 1; index < route.length; ++index) {
    const [upper, lower] = [route[index - 1], route[index]];
    const middle = (upper.rowBottom + lower.rowTop) / 2 - 2;
    const end = lower.rowTop - (lower.hasArrow ? 4 : 0);
    path += `V${upper.rowBottom}C${upper.x} ${middle} ${lower.x} ${middle} ${lower.x} ${end}`;
  }
  return `${path}V${to.top}`;
}

function drawEdges(edges) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("aria-hidden", "true");
  const add = (name, steps) => {
    const path = svg.appendChild(document.createElementNS(SVG, "path"));
    path.setAttribute("class", name);
    path.setAttribute("d", steps.join(""));
  };
  add("plain", edges.filter((edge) => !edge.crosses).map(pathOf));
  add("crossing", edges.filter((edge) => edge.crosses).map(pathOf));
  const ends = [...new Set(edges.map((edge) => edge.to))].filter((cell) => cell.hasArrow);
  add("arrows", ends.map(({ x, top }) => `M${x} ${top}l-3.5 -6h7z`));
  return svg;
}

class GraphView {
  #items = new WeakMap();
  #marks = new Map();
  #drawn = [];
  #zoom = 1;
  selected = null;

  constructor(root, canvas, viewport) {
    Object.assign(this, { root, canvas, viewport });
    Object.assign(root, { isOpen: true, isStale: true, element: canvas, content: canvas });
  }

  itemAt(target) {
    return this.#items.get(target.closest(".box"));
  }

  /** Opens or closes groups, and keeps `anchor` where it is on the screen. */
  setOpen(groups, isOpen, anchor = null) {
    const before = anchor?.element.getBoundingClientRect();
    for (const group of groups.filter((one) => one.isOpen !== isOpen)) {
      group.isOpen = isOpen;
      for (let above = group; above; above = above.parent) above.isStale = true;
    }
    this.#update(this.root);
    if (!before) return;
    const after = anchor.element.getBoundingClientRect();
    const middle = (box) => box.left + box.width / 2;
    this.viewport.scrollBy(middle(after) - middle(before), after.top - before.top);
  }

  /** Opens the groups around the item, and makes it the one that the Tab key reaches. */
  select(item) {
    const around = [];
    for (let group = item.parent; group; group = group.parent) around.push(group);
    this.setOpen(around, true);
    for (const [one, isSelected] of [[this.selected, false], [item, true]]) {
      one?.element.setAttribute("aria-selected", isSelected);
      one?.element.setAttribute("tabindex", isSelected ? 0 : -1);
    }
    this.selected = item;
  }

  /** `block` is as for scrollIntoView. */
  scrollTo(item, block) {
    const target = item.isOpen ? item.element.firstChild : item.element;
    target.scrollIntoView({ block, inline: block });
  }

  /** Highlights these leaves. A folded group shows how many it holds. */
  mark(leaves) {
    this.#marks = new Map();
    for (const leaf of leaves) {
      for (let item = leaf; item; item = item.parent) {
        this.#marks.set(item, (this.#marks.get(item) ?? 0) + 1);
      }
    }
    for (const item of this.#drawn) this.#showMarks(item);
  }

  /** Keeps the middle of the view in place. */
  zoomBy(factor) {
    const { scrollTop, scrollLeft, clientHeight, clientWidth } = this.viewport;
    const zoom = Math.min(Math.max(this.#zoom * factor, 0.1), 2.5);
    const moved = (start, extent) => ((start + extent / 2) * zoom) / this.#zoom - extent / 2;
    this.canvas.style.zoom = zoom;
    this.viewport.scrollTo(moved(scrollLeft, clientWidth), moved(scrollTop, clientHeight));
    this.#zoom = zoom;
  }

  #showMarks(item) {
    const count = this.#marks.get(item) ?? 0;
    if (item.kind !== "group") item.element.classList.toggle("marked", count > 0);
    else item.counter.textContent = count || "";
  }

  #draw(item) {
    const [title, note] = captionOf(item);
    const label = element("span.label", element("b", title), element("span.note", note));
    const box = (item.element = coloured(element(`div.box.${item.kind}`, label), item.backend));
    box.setAttribute("role", "treeitem");
    box.setAttribute("aria-label", visible(joined(title, note, item.backend)));
    box.tabIndex = -1;
    label.title = visible(item.name ?? item.module);
    if (item.kind === "group") {
      item.counter = element("span.count");
      item.content = element("div");
      item.content.setAttribute("role", "group");
      box.append(backendBar(item.nodes), item.counter, item.content);
    } else if (item.notes.length > 0) {
      box.append(element("span.tag", joined(...item.notes.map((one) => one.tag))));
    }
    item.isStale = true;
    item.parent.content.append(box);
    this.#items.set(box, item);
    this.#drawn.push(item);
    this.#showMarks(item);
  }

  #update(item) {
    if (!item.element) this.#draw(item);
    if (!item.isStale) return;
    item.isStale = false;
    const isFolded = item.kind === "group" && !item.isOpen;
    const height = isFolded ? FOLDED_HEIGHT : BOX.height;
    item.cell = item.isOpen ? this.#arrange(item) : { ...BOX, height, hasArrow: true };
    item.element.style.width = `${item.cell.width}px`;
    item.element.style.height = `${item.cell.height}px`;
    if (item.kind !== "group" || item === this.root) return;
    item.element.classList.toggle("open", item.isOpen);
    item.element.setAttribute("aria-expanded", item.isOpen);
  }

  /** Places the children of an open group, and returns its size. */
  #arrange(group) {
    for (const child of group.children) this.#update(child);
    const entry = { width: 0, height: HEADER_HEIGHT };
    const exit = { width: 0, height: 0 };
    const edges = edgesWithin(group, entry, exit);
    const size = layOut([entry, ...group.children.map((child) => child.cell), exit], edges);
    const width = Math.max(size.width + 2 * PADDING, 1.4 * BOX.width);

    const cells = [...group.children.map((child) => child.cell), ...edges.flatMap((e) => e.route)];
    for (const cell of new Set(cells)) cell.x = Math.round(cell.x + (width - size.width) / 2);
    // The edges outside meet the group in the middle of its top and of its bottom.
    Object.assign(entry, { x: width / 2, height: 0 });
    exit.x = width / 2;
    for (const { element: box, cell } of group.children) {
      box.style.left = `${cell.x - cell.width / 2}px`;
      box.style.top = `${cell.top}px`;
    }
    group.svg?.remove();
    group.content.prepend((group.svg = drawEdges(edges)));
    return { width, height: size.height };
  }
}
