// Filters and sorts the rows of tables and the examples of galleries.
const FACET_TITLES = { kind: "Type", class: "Class" };
const MIN_SORTED_ROW_COUNT = 3;
const MIN_FILTERED_ITEM_COUNT = 4;
const MIN_SEARCHED_ROW_COUNT = 6;
const INITIAL_ROW_COUNT = 200;

/** Returns the menus that tell `items` apart, by facet. A table needs none for a facet that differs in every row. */
function createFacetMenus(view, items, isTable) {
  const menus = new Map();
  for (const facet of items.length < MIN_FILTERED_ITEM_COUNT ? [] : Object.keys(FACET_TITLES)) {
    const values = [...new Set(items.map((item) => item.dataset[facet]).filter(Boolean))].sort(compareText);
    if (values.length < 2 || (values.length === items.length && (isTable || facet === "kind"))) continue;
    menus.set(facet, view.bind(facet, createSelect(facet, [["", "All"], ...values.map((value) => [value, value])])));
  }
  return menus;
}

/** Inserts the controls above the items, and returns a function that selects the matching items. */
function createItemFilter(view, block, items, isTable) {
  const menus = createFacetMenus(view, items, isTable);
  const search = view.bind("search", createElement("input", { type: "search", name: "search" }));
  const labels = [...menus].map(([facet, menu]) => createLabel(FACET_TITLES[facet], menu));
  if (isTable && items.length >= MIN_SEARCHED_ROW_COUNT) labels.unshift(createLabel("Filter", search));
  if (!labels.length) return () => items;
  const countOutput = createElement("output");
  const printedNote = createElement("p", { className: "legend print-only" });
  block.firstElementChild.after(createElement("div", { className: "controls" }, ...labels, countOutput), printedNote);
  const getText = (item) => queryAll("td:not(.number)", item).map((cell) => cell.textContent.toLowerCase()).join("\n");

  return () => {
    const filters = [...menus].map(([facet, menu]) => [facet, menu.value]).filter(([, value]) => value);
    const searchText = search.isConnected ? search.value.trim().toLowerCase() : "";
    const matches = items.filter(
      (item) => filters.every(([facet, value]) => item.dataset[facet] === value) && (!searchText || getText(item).includes(searchText)),
    );
    const terms = [searchText, ...filters.map(([, value]) => value)].filter(Boolean);
    countOutput.value = terms.length ? `${formatCount(matches.length)} of ${formatCount(items.length)}` : "";
    printedNote.textContent = terms.length ? `Filtered to ${terms.join(", ")}: ${countOutput.value}.` : "";
    return matches;
  };
}

/** Returns a cell's number, or its text in a column of text. An empty cell gives null. */
function readSortKey(cell) {
  if (!cell?.classList.contains("number")) return cell?.textContent || null;
  const text = [...cell.childNodes].find((node) => node.nodeType === Node.TEXT_NODE)?.data ?? "";
  const value = Number.parseFloat(text.replace("−", "-").replaceAll(",", ""));
  return Number.isNaN(value) ? null : value;
}

/** Turns the headers into buttons, and returns a function that sorts rows. Empty cells come last in both directions. */
function createRowSorter(view, table) {
  const headers = queryAll("thead th", table);
  headers.forEach((header, index) => {
    const nextOrder = { null: `${index}`, ascending: `-${index}`, descending: null };
    header.replaceChildren(createButton(header.textContent, () => view.set({ sort: nextOrder[header.ariaSort] })));
  });
  return (rows) => {
    const [, minusSign, digits] = /^(-?)(\d+)$/.exec(view.get("sort")) ?? [];
    const columnIndex = Number(digits);
    headers.forEach((header, index) => (header.ariaSort = index !== columnIndex ? null : minusSign ? "descending" : "ascending"));
    if (!headers[columnIndex]) return rows;
    const keys = new Map(rows.map((row) => [row, readSortKey(row.cells[columnIndex])]));
    return rows.toSorted((firstRow, secondRow) => {
      const [first, second] = [keys.get(firstRow), keys.get(secondRow)];
      if (first === null || second === null) return (first === null) - (second === null);
      return (typeof first === "number" ? first - second : compareText(first, second)) * (minusSign ? -1 : 1);
    });
  };
}

function startTable(block) {
  const view = new View(block.dataset.state);
  const table = block.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const filterRows = createItemFilter(view, block, rows, true);
  const sortRows = rows.length < MIN_SORTED_ROW_COUNT ? (matches) => matches : createRowSorter(view, table);
  const showAllButton = Object.assign(createButton("", () => view.set({ all: 1 })), { className: "show-all" });
  table.after(showAllButton);

  function render(showsAll = view.get("all")) {
    const matches = sortRows(filterRows());
    table.tBodies[0].replaceChildren(...(showsAll ? matches : matches.slice(0, INITIAL_ROW_COUNT)));
    showAllButton.textContent = `Show all ${formatCount(matches.length, "row")}`;
    showAllButton.hidden = Boolean(showsAll) || matches.length <= INITIAL_ROW_COUNT;
  }
  view.start(render);
  addEventListener("beforeprint", () => render(true));
  addEventListener("afterprint", () => render());
}

function startGallery(block) {
  const view = new View(block.dataset.state);
  const examples = queryAll(".example", block);
  const [slider, sliderLabel] = createOpacitySlider();
  if (block.querySelector(".overlay")) block.querySelector(".legend").append(sliderLabel);
  const filterExamples = createItemFilter(view, block, examples, false);
  view.bind("overlay", slider);
  view.start(() => {
    const matches = new Set(filterExamples());
    for (const example of examples) example.hidden = !matches.has(example);
    block.style.setProperty("--overlay-opacity", slider.value / 100);
  });
}
