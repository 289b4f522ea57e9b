// The error explorer: its controls, its cards and what the dialog shows for each.
const CARDS_PER_PAGE = 16;
const OUTCOME_NOUNS = { errors: "error", fp: "false positive", fn: "false negative", tp: "true positive" };
const OUTCOME_TITLES = { errors: "All errors", fp: "False positives", fn: "False negatives", tp: "True positives" };
const ORDER_TITLES = { "": "Clearest first", "score-descending": "Highest score", "score-ascending": "Lowest score", name: "File name" };

function getClassName(model, classIndex) {
  return classIndex === NO_INDEX ? (model.hasShapes ? "background" : "none") : model.classNames[classIndex];
}

function describeOutcome(model, { trueClass, predictedClass }) {
  if (trueClass === predictedClass) return "True positive";
  if (trueClass === NO_INDEX) return "False positive";
  return predictedClass === NO_INDEX ? "False negative" : model.hasShapes ? "False positive and false negative" : "Misclassification";
}

function formatEntryTitle(model, { trueClass, predictedClass }) {
  const names = [...new Set([trueClass, predictedClass])].filter((index) => index !== NO_INDEX).map((index) => model.classNames[index]);
  return names.join(", predicted as ");
}

function createCard(frame, image, captionLines, enlarge) {
  const fileName = createElement("span", { className: "file", title: image.name }, image.name);
  makeEnlargeable(frame, [...captionLines.map((line) => line.textContent), image.name].join(", "), enlarge);
  const figure = createElement("figure", { className: "panel card" }, frame, createElement("figcaption", {}, ...captionLines, fileName));
  return createElement("li", {}, figure);
}

function createEntryCard(model, entry, enlarge) {
  const hasPrediction = entry.predictedClass !== NO_INDEX;
  const kind = model.kinds[hasPrediction ? entry.errorType : entry.cause]?.title;
  const isConfusion = hasPrediction && ![NO_INDEX, entry.predictedClass].includes(entry.trueClass);
  const terms = [isConfusion && kind ? "" : describeOutcome(model, entry), kind, model.hasShapes ? "" : `score ${formatScore(entry.score)}`];
  const lines = [createElement("b", {}, formatEntryTitle(model, entry)), createElement("span", {}, terms.filter(Boolean).join(" · "))];
  return createCard(createPicture(model, entry.image, [addOverlappingPrediction(entry)], { isCropped: true, showsOthers: false }), entry.image, lines, enlarge);
}

function createLegend(model, showsOthers) {
  const keys = [createLegendKey("truth", "Ground truth"), createLegendKey("prediction", "Prediction")];
  if (showsOthers) keys.push(createLegendKey("secondary", "Other boxes (thin)"));
  return createElement("p", { className: "legend" }, ...(model.hasShapes ? keys : []));
}

function listEntryFacts(model, entry) {
  const hasPrediction = entry.predictedClass !== NO_INDEX;
  const describeKind = ({ title, definition = "" }) => createElement("span", {}, title, createElement("small", {}, definition));
  const facts = [
    ["Outcome", describeOutcome(model, entry)],
    ["Ground truth", getClassName(model, entry.trueClass)],
    ["Prediction", getClassName(model, entry.predictedClass)],
    [hasPrediction ? "Score" : "Best score", entry.score ? entry.score.toFixed(4) : "none"],
  ];
  if (entry.errorType !== NO_INDEX) facts.push(["Error type", describeKind(model.kinds[entry.errorType])]);
  if (entry.cause !== NO_INDEX && !hasPrediction) facts.push(["Cause", describeKind(model.kinds[entry.cause])]);
  if (entry.trueClass === NO_INDEX && entry.trueShape) facts.push(["Overlaps", model.classNames[entry.trueShape.classIndex]]);
  if (model.hasShapes) facts.push(["Box", (entry.predictedShape ?? entry.trueShape).box.join(", ")]);
  return facts;
}

/** Returns an image's counts or, for a classifier, its classes. */
function listImageFacts(model, { entries }) {
  if (model.hasShapes) return ["tp", "fp", "fn"].map((name) => [OUTCOME_TITLES[name], formatCount(entries.filter(OUTCOME_TESTS[name]).length)]);
  const formatNames = (key) => entries.filter((entry) => entry[key] !== NO_INDEX).map((entry) => model.classNames[entry[key]]).join(", ") || "none";
  return entries.length ? [["Ground truth", formatNames("trueClass")], ["Prediction", formatNames("predictedClass")]] : [];
}

/** Opens the dialog. `getItem(index)` returns an `image`, its bold `entries`, a `title` and `facts`. */
function enlargeItem(model, length, index, getItem) {
  const createCheckbox = (checked) => createElement("input", { type: "checkbox", checked, autocomplete: "off", onchange: () => renderDialog() });
  const [zoomCheckbox, othersCheckbox] = [createCheckbox(false), createCheckbox(true)];
  function describe(itemIndex) {
    const { image, entries, title, facts } = getItem(itemIndex);
    const errorCount = image.entries.filter(OUTCOME_TESTS.errors).length;
    const imageLink = createExplorerLink({ search: image.name }, `See all ${formatCount(errorCount, "error")} in this image`);
    return {
      title,
      picture: [createPicture(model, image, entries, { isCropped: zoomCheckbox.checked, showsOthers: othersCheckbox.checked })],
      details: [createFactList([["File", image.name], ...facts]), ...(errorCount > 1 ? [imageLink] : []), createLegend(model, othersCheckbox.checked)],
    };
  }
  const options = [createElement("label", {}, zoomCheckbox, "Zoom to the box"), createElement("label", {}, othersCheckbox, "Show the other boxes")];
  openDialog({ length, index, describe, options: model.hasShapes ? options : [] });
}

/** Returns the nodes that show the images that a finding cites, whole, with the entries of its classes in bold. */
function createCitedImages(model, subset) {
  if (!subset?.showsCitedImages || !(subset.citedImages.length + subset.unknownNames.length)) return [];
  const isBold = (entry) => !subset.classes.length || listEntryClasses(entry, "errors").some((index) => subset.classes.includes(index));
  const items = subset.citedImages.map((image) => (
    { image, entries: image.entries.filter(isBold), title: subset.title, facts: listImageFacts(model, image) }
  ));
  const cards = items.slice(0, CARDS_PER_PAGE).map(({ image, entries, facts }, index) => createCard(
    createPicture(model, image, entries, { showsOthers: false, showsLabels: entries.length <= 2 }),
    image,
    model.hasShapes ? [] : facts.map((fact) => createElement("span", {}, fact.join(": "))),
    () => enlargeItem(model, items.length, index, (itemIndex) => items[itemIndex]),
  ));
  const nodes = [createElement("h3", {}, "Images that the finding cites"), createElement("ul", { className: "cards" }, ...cards)];
  if (items.length > cards.length) nodes.push(createElement("p", { className: "file" }, `Enlarge one to step through all ${formatCount(items.length)}.`));
  if (subset.unknownNames.length) nodes.push(createElement("p", { className: "file" }, `Not among the evaluated images: ${subset.unknownNames.join(", ")}`));
  return nodes;
}

function createExplorerMenus(view, model) {
  const createMenu = (name, options) => {
    const menu = view.bind(name, createSelect(name, options));
    for (const [index, [, title]] of options.entries()) menu.options[index].dataset.title = title;
    return menu;
  };
  const classOptions = [...model.classNames.entries()].sort(([, first], [, second]) => compareText(first, second));
  const kindOptions = [...model.kinds.entries()].map(([index, { title }]) => [index, title]);
  const kindMenu = createMenu("kind", [["", "All"], ...kindOptions]);
  const options = [...kindMenu.options].slice(1);
  for (const [label, groupOptions] of Map.groupBy(options, (_, index) => model.kinds[index].group)) {
    kindMenu.append(createElement("optgroup", { label }, ...groupOptions));
  }
  return {
    outcome: createMenu("outcome", Object.entries(OUTCOME_TITLES)),
    class: createMenu("class", [["", "All"], ...classOptions]),
    kind: kindMenu,
  };
}

/** Appends to each option the number of entries that it would show. */
function showMenuCounts(menus, counts) {
  for (const [name, menu] of Object.entries(menus)) {
    for (const option of menu.options) {
      if (!option.value) continue;
      const count = counts?.[name].get(name === "outcome" ? option.value : Number(option.value)) ?? 0;
      option.text = option.dataset.title + (counts ? ` (${formatCount(count)})` : "");
    }
  }
}

function describeOmission({ matches, total }) {
  const pictureCount = matches.filter((entry) => entry.image.tiles.length).length;
  if (pictureCount === total) return "";
  const listing = matches.length < total ? `lists ${formatCount(matches.length)} of these ${formatCount(total)}, and ` : "";
  return `This file ${listing}has pictures for ${pictureCount ? formatCount(pictureCount) : "none"}${listing ? "" : ` of these ${formatCount(total)}`}.`;
}

function parseCell(model, text) {
  const cell = /^(-1|\d+)_(-1|\d+)$/.exec(text)?.slice(1).map(Number);
  return cell?.every((index) => index < model.classNames.length) ? cell : null;
}

async function startExplorer(block) {
  const model = buildExplorerModel(await readPayload(document.getElementById("explorer-data")));
  const view = new View("explorer");
  const menus = createExplorerMenus(view, model);
  const search = view.bind("search", createElement("input", { type: "search", name: "search" }));
  const order = view.bind("order", createSelect("order", Object.entries(ORDER_TITLES)));
  const controls = createElement(
    "div",
    { className: "controls", hidden: !model.entries.length },
    createLabel("Outcome", menus.outcome),
    createLabel("Class", menus.class),
    ...(model.kinds.length ? [createLabel("Type or cause", menus.kind)] : []),
    createLabel("File name", search),
    createLabel("Order", order),
  );
  const scopeTitle = createElement("span");
  const clearButton = createButton("Show all errors", () => {
    view.set({ subset: null, cell: null, outcome: null, class: null, kind: null, search: null });
    menus.outcome.focus();
  });
  const scope = createElement("p", { className: "scope" }, scopeTitle, clearButton);
  const cited = createElement("div", { className: "cited" });
  const totalOutput = createElement("output");
  const printedFilters = createElement("span", { className: "aside print-only" });
  const topPager = view.createPager();
  const resultBar = createElement("div", { className: "result-bar" }, totalOutput, printedFilters, createLegend(model, false), topPager);
  const bottomPager = view.createPager(() => resultBar.scrollIntoView());
  bottomPager.classList.add("screen-only");
  const cards = createElement("ul", { className: "cards" });
  const omission = block.querySelector(".omission");
  block.prepend(scope, cited, controls, resultBar, cards, bottomPager);

  view.start(() => {
    const subset = model.subsets.get(view.get("subset"));
    const cell = parseCell(model, view.get("cell"));
    // A subset holds only errors, and a diagonal cell only true positives.
    const isDiagonal = Boolean(cell) && cell[0] === cell[1];
    for (const option of menus.outcome.options) option.hidden = option.disabled = Boolean(subset || cell) && (option.value === "tp") !== isDiagonal;
    if (menus.outcome.selectedOptions[0].disabled) menus.outcome.value = isDiagonal ? "tp" : "errors";
    const outcome = menus.outcome.value;
    const [classIndex, kind] = [menus.class, menus.kind].map(({ value }) => (value ? Number(value) : null));
    const result = queryEntries(model, { subset, cell, outcome, classIndex, kind, searchText: search.value.trim().toLowerCase() });
    const matches = order.value ? result.matches.toSorted(ENTRY_ORDERS[order.value]) : result.matches;

    const cellTitle = cell && `Ground truth: ${getClassName(model, cell[0])}. Prediction: ${getClassName(model, cell[1])}`;
    scopeTitle.textContent = [subset?.title, cellTitle].filter(Boolean).join(". ");
    scope.hidden = !scopeTitle.textContent;
    cited.replaceChildren(...createCitedImages(model, subset));
    cited.hidden = !cited.hasChildNodes();
    showMenuCounts(menus, result.counts);
    resultBar.hidden = !model.entries.length;
    block.hidden = resultBar.hidden && cited.hidden;
    totalOutput.value = (result.isExact ? "" : "At least ") + formatCount(result.total, OUTCOME_NOUNS[outcome]);
    const menuTerms = [menus.class, menus.kind].filter(({ value }) => value).map((menu) => menu.selectedOptions[0].dataset.title);
    printedFilters.textContent = [...menuTerms, search.value].filter(Boolean).join(", ");
    omission.firstElementChild.textContent = describeOmission(result);
    omission.hidden = !omission.firstElementChild.textContent;

    const getItem = (index) => {
      const entry = matches[index];
      return { image: entry.image, entries: [addOverlappingPrediction(entry)], title: formatEntryTitle(model, entry), facts: listEntryFacts(model, entry) };
    };
    const [start, end] = topPager.show(matches.length, CARDS_PER_PAGE);
    bottomPager.show(matches.length, CARDS_PER_PAGE);
    cards.replaceChildren(...matches.slice(start, end).map((entry, offset) =>
      createEntryCard(model, entry, () => enlargeItem(model, matches.length, start + offset, getItem))));
  });
}
