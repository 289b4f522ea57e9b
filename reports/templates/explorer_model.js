// The entries of the confusion matrix, as `build_explorer_data` wrote them, and the queries on them.
const NO_INDEX = -1;
const OUTCOME_TESTS = {
  errors: (entry) => entry.trueClass !== entry.predictedClass,
  fp: (entry) => entry.trueClass !== entry.predictedClass && entry.predictedClass !== NO_INDEX,
  fn: (entry) => entry.trueClass !== entry.predictedClass && entry.trueClass !== NO_INDEX,
  tp: (entry) => entry.trueClass === entry.predictedClass,
};
const ENTRY_ORDERS = {
  "score-descending": (first, second) => second.score - first.score,
  "score-ascending": (first, second) => first.score - second.score,
  name: (first, second) => compareText(first.image.name, second.image.name),
};

function buildExplorerModel(data) {
  const images = data.images.map(([name, width, height, tiles]) => ({ name, lowercaseName: name.toLowerCase(), width, height, tiles, entries: [] }));
  const { shapes, entries: columns } = data;
  const getShape = (index) =>
    index === NO_INDEX ? null : { index, classIndex: shapes.classes[index], box: shapes.boxes[index], polygons: shapes.polygons[index] };
  const entries = columns.images.map((imageIndex, row) => ({
    trueClass: columns.trueClasses[row],
    predictedClass: columns.predictedClasses[row],
    errorType: columns.errorTypes[row],
    cause: columns.causes[row],
    count: 1,
    image: images[imageIndex],
    score: columns.scores[row],
    trueShape: getShape(columns.trueShapes[row]),
    predictedShape: getShape(columns.predictedShapes[row]),
  }));
  for (const entry of entries) entry.image.entries.push(entry);
  // Each of these stands for `count` entries that the page has no room to list.
  const unlisted = data.unlisted.map(([trueClass, predictedClass, errorType, cause, count]) => (
    { trueClass, predictedClass, errorType, cause, count, image: null }
  ));
  const subsets = new Map(Object.entries(data.subsets));
  for (const subset of subsets.values()) subset.citedImages = subset.citedImages.map((index) => images[index]);
  const lowercaseNames = new Set(images.map((image) => image.lowercaseName));
  return { classNames: data.classNames, kinds: data.kinds, hasShapes: shapes.boxes.length > 0, entries, unlisted, subsets, lowercaseNames };
}

/** Returns the entry to draw. A false negative gains the inaccurate prediction that lies on it, if there is one. */
function addOverlappingPrediction(entry) {
  if (entry.predictedShape || !entry.trueShape) return entry;
  const other = entry.image.entries.find(({ predictedShape, trueShape }) => predictedShape && trueShape?.index === entry.trueShape.index);
  return other ? { ...entry, predictedShape: other.predictedShape, score: other.score } : entry;
}

/** Returns the subset's listed errors. Those in its cited images come first, unless the images are shown whole. */
function listSubsetEntries(model, subset) {
  let row = 0;
  const entries = subset.rowDeltas.map((delta) => model.entries[(row += delta)]);
  if (subset.showsCitedImages) return entries;
  const firstEntries = subset.citedImages.map((image) => entries.find((entry) => entry.image === image)).filter(Boolean);
  return [...new Set([...firstEntries, ...entries])];
}

/** Returns the classes that an entry counts for. A false positive counts only for the predicted class, and so on. */
function listEntryClasses(entry, outcome) {
  if (outcome === "fp") return [entry.predictedClass];
  return outcome === "errors" ? [entry.trueClass, entry.predictedClass] : [entry.trueClass];
}

/**
 * Returns the listed matches of `filter`, their true total, and for each menu the total that each option would give.
 * `isExact` is false if unlisted entries may match, and their number is unknown.
 */
function queryEntries(model, { subset, cell, outcome, classIndex, kind, searchText }) {
  let candidates = subset ? listSubsetEntries(model, subset) : [...model.entries, ...model.unlisted];
  const unlistedSubsetCount = subset ? subset.total - candidates.length : 0;
  if (cell) candidates = candidates.filter((entry) => entry.trueClass === cell[0] && entry.predictedClass === cell[1]);
  const hasUnsearchedEntries = searchText && candidates.some((entry) => !entry.image && OUTCOME_TESTS[outcome](entry));
  if (searchText) {
    // A complete file name selects only that image, and not the longer names that contain it.
    const isCompleteName = model.lowercaseNames.has(searchText);
    candidates = candidates.filter(({ image }) => (isCompleteName ? image?.lowercaseName === searchText : image?.lowercaseName.includes(searchText)));
  }

  const counts = { outcome: new Map(), class: new Map(), kind: new Map() };
  const addCount = (menu, key, entry) => counts[menu].set(key, (counts[menu].get(key) ?? 0) + entry.count);
  const hasClass = (entry, name) => classIndex === null || listEntryClasses(entry, name).includes(classIndex);
  const outcomeTests = Object.entries(OUTCOME_TESTS);
  const matches = [];
  let total = 0;
  for (const entry of candidates) {
    const hasKind = kind === null || entry.errorType === kind || entry.cause === kind;
    for (const [name, test] of outcomeTests) if (hasKind && test(entry) && hasClass(entry, name)) addCount("outcome", name, entry);
    if (!OUTCOME_TESTS[outcome](entry)) continue;
    if (hasKind) for (const index of listEntryClasses(entry, outcome)) addCount("class", index, entry);
    if (!hasClass(entry, outcome)) continue;
    for (const index of [entry.errorType, entry.cause]) addCount("kind", index, entry);
    if (!hasKind) continue;
    total += entry.count;
    if (entry.image) matches.push(entry);
  }
  const isWholeSubset = subset && !cell && !searchText && outcome === "errors" && classIndex === null && kind === null;
  const hasExactCounts = !unlistedSubsetCount && !hasUnsearchedEntries;
  return {
    matches,
    total: isWholeSubset ? subset.total : total,
    isExact: hasExactCounts || isWholeSubset,
    counts: hasExactCounts ? counts : null,
  };
}
