// Shows a window of a confusion matrix, as `lay_out_matrix` wrote it. Every cell links to its entries.
const OTHER_CLASSES = -2;
const MAX_SMALL_CLASS_COUNT = 10;
const LARGE_WINDOW_SIZES = [50, 100];
const MATRIX_VALUE_TITLES = { "": "Counts", row: "% of the ground truth (row)", column: "% of the predictions (column)" };

/** Returns the classes that `focus` is confused with in either direction, the most frequent first. */
function listConfusedClasses(matrix, focus) {
  const cells = matrix.cells.filter(([row, column]) => (row === focus) !== (column === focus));
  return [...new Set(cells.map(([row, column]) => (row === focus ? column : row)))].filter((index) => index !== NO_INDEX);
}

/** Returns the counts by `row_column`. What the totals hold beyond `classes` is summed under `OTHER_CLASSES`. */
function countWindowCells(matrix, classes) {
  const shown = new Set([...classes, NO_INDEX]);
  const counts = new Map();
  const addCount = (row, column, count) => counts.set(`${row}_${column}`, (counts.get(`${row}_${column}`) ?? 0) + count);
  for (const index of shown) {
    addCount(index, OTHER_CLASSES, matrix.rowTotals[index] ?? 0);
    addCount(OTHER_CLASSES, index, matrix.columnTotals[index] ?? 0);
  }
  for (const [row, column, count] of matrix.cells) {
    if (!shown.has(row) || !shown.has(column)) continue;
    addCount(row, column, count);
    addCount(row, OTHER_CLASSES, -count);
    addCount(OTHER_CLASSES, column, -count);
  }
  return counts;
}

function createMatrixTable(matrix, classes, valueType) {
  const counts = countWindowCells(matrix, classes);
  const getName = (index) => matrix.classNames[index] ?? (index === NO_INDEX ? matrix.backgroundLabel : "other classes");
  const getExplorerIndex = (index) => (index === NO_INDEX && matrix.explorerIndexes ? NO_INDEX : matrix.explorerIndexes?.[index] ?? null);
  const others = classes.length < matrix.classOrder.length ? [OTHER_CLASSES] : [];
  const rows = [...classes, ...others, ...(NO_INDEX in matrix.rowTotals ? [NO_INDEX] : [])];
  const columns = [...classes, ...others, ...(NO_INDEX in matrix.columnTotals ? [NO_INDEX] : [])];
  const createTotalCell = (total) => createElement("td", { className: "total" }, total === undefined ? "" : formatCount(total));

  function createHeader(index, scope) {
    const explorerIndex = index < 0 ? null : getExplorerIndex(index);
    const content = explorerIndex === null ? getName(index) : createExplorerLink({ class: explorerIndex }, getName(index));
    return createElement("th", { scope, title: getName(index) }, createElement("span", {}, content));
  }

  function createCell(row, column) {
    const count = counts.get(`${row}_${column}`);
    if (!count) return createElement("td");
    const totals = { row: matrix.rowTotals[row], column: matrix.columnTotals[column] };
    const share = count / totals[valueType || (row < 0 ? "column" : "row")];
    const percentage = share < 0.005 ? "<1" : share > 0.995 && share < 1 ? ">99" : (100 * share).toFixed();
    const text = !valueType ? formatCount(count) : Number.isNaN(share) ? "·" : percentage;
    const title = `Ground truth: ${getName(row)}. Prediction: ${getName(column)}. Count: ${formatCount(count)}`;
    const cell = [row, column].map(getExplorerIndex);
    const content = cell.includes(null) ? text : Object.assign(createExplorerLink({ cell: cell.join("_") }, text), { ariaLabel: title });
    const element = createElement("td", { className: row === column ? "correct" : "incorrect", title }, content);
    element.style.setProperty("--share", share || 0);
    return element;
  }

  const corner = createElement("td", { className: "corner" }, "Prediction →", createElement("br"), "Ground truth ↓");
  const totalHeader = (scope) => createElement("th", { scope }, createElement("span", {}, "Total"));
  return createElement(
    "table",
    { className: `matrix${classes.length <= MAX_SMALL_CLASS_COUNT ? " small" : ""}` },
    createElement("thead", {}, createElement("tr", {}, corner, ...columns.map((column) => createHeader(column, "col")), totalHeader("col"))),
    createElement(
      "tbody",
      {},
      ...rows.map((row) => createElement("tr", {}, createHeader(row, "row"), ...columns.map((column) => createCell(row, column)),
        createTotalCell(row < 0 ? matrix.rowTotals[row] : matrix.rowTotals[row] ?? 0))),
      createElement("tr", {}, totalHeader("row"),
        ...columns.map((column) => createTotalCell(column < 0 ? matrix.columnTotals[column] : matrix.columnTotals[column] ?? 0))),
    ),
  );
}

/** Makes the table one tab stop. The arrow keys move to the nearest link in their direction. */
function enableArrowKeys(table) {
  const links = queryAll("a", table);
  const firstLink = table.querySelector("td a");
  for (const link of links) link.tabIndex = link === firstLink ? 0 : -1;
  table.onkeydown = (event) => {
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    let cell = event.target.closest("td, th");
    do cell = table.rows[cell.parentElement.rowIndex + step[0]]?.cells[cell.cellIndex + step[1]];
    while (cell && !cell.querySelector("a"));
    if (!cell) return;
    event.target.tabIndex = -1;
    Object.assign(cell.querySelector("a"), { tabIndex: 0 }).focus();
  };
}

async function startConfusionMatrix(block) {
  const matrix = await readPayload(block);
  const view = new View(block.dataset.state);
  const classCount = matrix.classOrder.length;
  const classOptions = matrix.classOrder.map((index) => [index, matrix.classNames[index]]).sort(([, first], [, second]) => compareText(first, second));
  const sizes = [matrix.windowClassCount, ...LARGE_WINDOW_SIZES].filter((_, index, all) => !index || all[index - 1] < classCount);
  const valueMenu = view.bind("values", createSelect("values", Object.entries(MATRIX_VALUE_TITLES)));
  const focusMenu = view.bind("focus", createSelect("focus", [["", "Most confused first"], ...classOptions]));
  const sizeMenu = view.bind("size", createSelect("size", sizes.map((size) => [size, size < classCount ? size : `All ${classCount}`])));
  const pager = view.createPager();
  const isWindowed = classCount > matrix.windowClassCount;
  const windowControls = isWindowed ? [createLabel("Class", focusMenu), createLabel("Classes shown", sizeMenu), pager] : [];
  const container = createElement("div", { className: "scroll" });
  const note = createElement("span");
  const keys = [createLegendKey("correct", "True positives"), createLegendKey("incorrect", "Errors"), note];
  const hint = matrix.explorerIndexes ? [createElement("span", { className: "screen-only" }, "Select a cell to see its images.")] : [];
  block.append(
    createElement("div", { className: "controls" }, createLabel("Show", valueMenu), ...windowControls),
    container,
    createElement("p", { className: "legend" }, ...keys, ...hint),
  );

  function render(maxSize = Infinity) {
    const focus = isWindowed && focusMenu.value ? [Number(focusMenu.value)] : [];
    const candidates = focus.length ? listConfusedClasses(matrix, focus[0]) : matrix.classOrder;
    const size = Math.min(Number(sizeMenu.value), maxSize) - focus.length;
    const classes = [...focus, ...candidates.slice(...pager.show(candidates.length, size))];
    const table = createMatrixTable(matrix, classes, valueMenu.value);
    enableArrowKeys(table);
    container.replaceChildren(table);
    note.textContent = [
      `${MATRIX_VALUE_TITLES[valueMenu.value]}.`,
      isWindowed ? `${formatCount(classes.length)} of ${formatCount(classCount)} classes.` : "",
      matrix.omittedCellCount ? `The ${formatCount(matrix.omittedCellCount)} smallest cells count under “other classes”.` : "",
    ].join(" ");
  }
  view.start(render);
  // A printed page is too narrow for a large window, or for 20 columns of long counts.
  const digitCount = formatCount(matrix.cells[0]?.[2] ?? 0).length;
  addEventListener("beforeprint", () => render(digitCount <= 3 ? matrix.windowClassCount : Math.floor(54 / digitCount)));
  addEventListener("afterprint", () => render());
}
