// Puts the page together, and answers the keyboard and the pointer.

const SHOWN_AT_FIRST = 14;
const ZOOM_STEP = 1.25;

const model = readModel(JSON.parse(byId("report").textContent));
const root = groupLeaves(model.leaves);
const groups = groupsWithin(root);
const viewport = byId("viewport");
const search = byId("search");
const view = new GraphView(root, byId("graph"), viewport);

/** The highlighted leaves, the position of the one last visited, and the row that chose them. */
let matches = { leaves: [], position: -1, chooser: null };

function choose(item, block = "nearest") {
  view.select(item);
  view.scrollTo(item, block);
  byId("details").replaceChildren(detailsOf(item, model, { show, go }));
}

function go(item, block = "center") {
  choose(item, block);
  item.element.focus({ preventScroll: true });
}

function setMatches(leaves, chooser = null) {
  matches.chooser?.setAttribute("aria-pressed", false);
  chooser?.setAttribute("aria-pressed", true);
  matches = { leaves: [...new Set(leaves)], position: -1, chooser };
  view.mark(matches.leaves);
  const isAsked = chooser || search.value.trim();
  byId("matches").value = isAsked ? `${matches.leaves.length} found` : "";
}

function clearMatches() {
  search.value = "";
  setMatches([]);
}

function startSearch() {
  search.focus();
  search.select();
}

function visitMatch(step) {
  const count = matches.leaves.length;
  if (count === 0) return;
  const from = matches.position < 0 && step < 0 ? 0 : matches.position;
  matches.position = (from + step + count) % count;
  byId("matches").value = `${matches.position + 1} of ${count}`;
  choose(matches.leaves[matches.position], "center");
}

/** The action of a row that stands for these leaves. Each press visits the next. */
function show(leaves) {
  return (chooser) => {
    search.value = "";
    if (matches.chooser !== chooser) setMatches(leaves, chooser);
    visitMatch(1);
    if (!chooser.isConnected) view.selected.element.focus({ preventScroll: true });
  };
}

function toggle(group) {
  view.setOpen([group], !group.isOpen, group);
}

function moveInGraph(key, item) {
  const shown = shownWithin(root);
  const position = shown.indexOf(item);
  const visit = (other) => other && other !== root && go(other, "nearest");
  const isFolded = item.kind === "group" && !item.isOpen;
  switch (key) {
    case "ArrowDown": return () => visit(shown[position + 1]);
    case "ArrowUp": return () => visit(shown[position - 1]);
    case "Home": return () => visit(shown[0]);
    case "End": return () => visit(shown.at(-1));
    case "ArrowRight": return () => (isFolded ? toggle(item) : visit(item.children?.[0]));
    case "ArrowLeft": return () => (item.isOpen ? toggle(item) : visit(item.parent));
    case " ": return () => item.kind === "group" && toggle(item);
  }
}

/** What a key does, if anything. */
function commandFor({ key, target, shiftKey }) {
  const item = view.itemAt(target);
  if (key === "Escape") return clearMatches;
  if (key === "Enter" && item?.kind === "group") return () => toggle(item);
  if (key === "Enter" && (item || target === search)) {
    return () => {
      visitMatch(shiftKey ? -1 : 1);
      if (item) view.selected.element.focus({ preventScroll: true });
    };
  }
  if (target === search) return key === "ArrowDown" && view.selected && (() => go(view.selected));
  if (key === "/") return startSearch;
  if (key === "+" || key === "=") return () => view.zoomBy(ZOOM_STEP);
  if (key === "-") return () => view.zoomBy(1 / ZOOM_STEP);
  return item && moveInGraph(key, item);
}

function listenToKeys() {
  document.addEventListener("keydown", (event) => {
    const command = !event.ctrlKey && !event.metaKey && !event.altKey && commandFor(event);
    if (!command) return;
    event.preventDefault();
    command();
  });
  search.addEventListener("input", () => {
    const words = visible(search.value).toLowerCase().split(" ").filter(Boolean);
    const isMatch = (leaf) => words.length > 0 && words.every((word) => leaf.text.includes(word));
    setMatches(model.leaves.filter(isMatch));
  });
}

function listenToPointer() {
  let dragged = 0;
  viewport.addEventListener("pointerdown", () => (dragged = 0));
  viewport.addEventListener("pointermove", ({ buttons, pointerType, movementX, movementY }) => {
    if (buttons !== 1 || pointerType !== "mouse") return;
    dragged += Math.hypot(movementX, movementY);
    viewport.scrollBy(-movementX, -movementY);
  });
  viewport.addEventListener("click", ({ target }) => {
    const item = view.itemAt(target);
    if (!item || dragged > 4 || (item.isOpen && !target.closest(".label"))) return;
    go(item, "nearest");
    if (item.kind === "group") toggle(item);
  });
  const zoom = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    view.zoomBy(ZOOM_STEP ** (-event.deltaY / 100));
  };
  viewport.addEventListener("wheel", zoom, { passive: false });
}

function listenToButtons() {
  const setAll = (isOpen) => {
    let kept = view.selected;
    while (!isOpen && kept && kept.parent !== root) kept = kept.parent;
    view.setOpen(groups, isOpen);
    if (kept) choose(kept, "center");
  };
  byId("fold").addEventListener("click", () => setAll(false));
  byId("unfold").addEventListener("click", () => setAll(true));
  byId("zoom-in").addEventListener("click", () => view.zoomBy(ZOOM_STEP));
  byId("zoom-out").addEventListener("click", () => view.zoomBy(1 / ZOOM_STEP));
}

/** The largest groups, for as long as the graph stays small enough to take in. */
function groupsToOpenAtFirst() {
  const opened = new Set([root]);
  let shown = root.children.length;
  for (const group of [...groups].sort((one, other) => other.leaves.length - one.leaves.length)) {
    if (!opened.has(group.parent)) continue;
    shown += group.children.length - 1;
    if (shown > SHOWN_AT_FIRST) break;
    opened.add(group);
  }
  return [...opened];
}

function writeHeading() {
  const sizes = Object.entries(model.sizes).map(([name, value]) => `${name}=${value}`);
  const title = visible(model.title) || "Where each node runs";
  document.title = `${title} · Offramp`;
  byId("title").textContent = title;
  const subtitle = joined(
    `${counted(model.nodes.length, "node")} for ${model.device}`,
    model.precision,
    flopCount(model.work) + (sizes.length > 0 ? ` at ${sizes.join(", ")}` : ""),
    model.ms > 0 && `${duration(model.ms)} in all layers`,
  );
  byId("subtitle").textContent = byId("subtitle").title = visible(subtitle);
}

writeHeading();
byId("overview").append(overviewOf(model, show));
byId("details").append(detailsOf(null));
view.setOpen(groupsToOpenAtFirst(), true);
if (root.children.length > 0) {
  view.select(root.children[0]);
  view.scrollTo(root.children[0], "center");
}
listenToKeys();
listenToPointer();
listenToButtons();
