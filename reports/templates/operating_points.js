// Gives the threshold for a target precision or recall. Targets are in thousandths, and all comparisons are between
// integers, so the results equal those of `operating_points.py`, which chose the points that the page holds.
const TARGET_SCALE = 1000;
const MIN_RELIABLE_COUNT = 30;
const TARGET_TITLES = { precision: "Precision of at least", recall: "Recall of at least", f1: "Best F1" };
const PLOT = { left: 50, bottom: 246, width: 378, height: 236 };
const formatShare = (share) => (Number.isNaN(share) ? "–" : `${(100 * share).toFixed(1)}%`);

function describePoint(curve, threshold, tp, fp) {
  const { positive_count: positiveCount, negative_count: negativeCount } = curve;
  return {
    threshold, tp, fp,
    fn: positiveCount - tp,
    precision: tp / (tp + fp),
    recall: tp / positiveCount,
    f1: (2 * tp) / (tp + fp + positiveCount),
    falsePositiveRate: fp / negativeCount,
  };
}

/** `points` are in ascending order of recall. Returns undefined if none reaches the target. */
function selectPoint(points, metric, target) {
  if (metric === "precision") return points.findLast(({ tp, fp }) => tp * TARGET_SCALE >= target * (tp + fp));
  if (metric === "f1") return points.reduce((best, point) => (point.f1 > best.f1 ? point : best), points[0]);
  const candidates = points.filter(({ tp, fn }) => tp * TARGET_SCALE >= target * (tp + fn));
  return candidates.reduce((best, point) => (point.tp * best.fp >= best.tp * point.fp ? point : best), candidates[0]);
}

/** Plots `points` with the properties `xKey` and `yKey`. `markers` holds a point, its class and its label. */
function createCurveChart(points, [xKey, xTitle], [yKey, yTitle], markers, targetLine) {
  const getX = (value) => PLOT.left + PLOT.width * value;
  const getY = (value) => PLOT.bottom - PLOT.height * value;
  const createText = (x, y, anchor, text, className = "") => createSvgElement("text", { x, y, "text-anchor": anchor, class: className }, text);
  const chart = createSvgElement("svg", { class: "curves", viewBox: "-10 0 450 294", role: "img", "aria-label": `${yTitle} against ${xTitle}` });
  for (const tick of [0, 0.25, 0.5, 0.75, 1]) {
    chart.append(
      createSvgElement("path", { class: "grid", d: `M${getX(0)} ${getY(tick)}H${getX(1)}` }),
      createText(getX(0) - 8, getY(tick) + 4, "end", tick),
      createText(getX(tick), getY(0) + 18, "middle", tick),
    );
  }
  chart.append(
    createText(getX(0.5), getY(0) + 42, "middle", xTitle, "title"),
    createSvgElement("g", { transform: "translate(3 128) rotate(-90)" }, createText(0, 0, "middle", yTitle, "title")),
    createSvgElement("polyline", { points: points.map((point) => [getX(point[xKey]), getY(point[yKey])]).join(" ") }),
  );
  if (targetLine?.key === xKey) chart.append(createSvgElement("path", { class: "target", d: `M${getX(targetLine.value)} ${getY(0)}V${getY(1)}` }));
  if (targetLine?.key === yKey) chart.append(createSvgElement("path", { class: "target", d: `M${getX(0)} ${getY(targetLine.value)}H${getX(1)}` }));
  for (const [point, className, label] of markers) {
    if (!point || Number.isNaN(point[yKey])) continue;
    const [x, y] = [getX(point[xKey]), getY(point[yKey])];
    const isRight = point[xKey] > 0.6;
    const offsetY = className === "selected" && point[yKey] < 0.93 ? -9 : className === "selected" || point[yKey] < 0.93 ? 19 : 35;
    chart.append(
      createSvgElement("circle", { class: className, cx: x, cy: y, r: 5 }),
      createText(x + (isRight ? -8 : 8), y + offsetY, isRight ? "end" : "start", label, "marker-label"),
    );
  }
  return chart;
}

function createComparisonTable(curve, imageCount, selected, current) {
  const formatChange = (scale, digits, unit = "") => (change) =>
    Number.isNaN(change) ? "–" : `${change < 0 ? "−" : "+"}${Math.abs(scale * change).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}${unit}`;
  const formats = {
    share: [formatShare, formatChange(100, 1, " pts")],
    score: [(value) => value.toFixed(3), formatChange(1, 3)],
    count: [(value) => formatCount(value), formatChange(1, 0)],
  };
  const metrics = [
    ["Precision", ({ precision }) => precision, "share"],
    ["Recall", ({ recall }) => recall, "share"],
    ["F1", ({ f1 }) => f1, "score"],
    ["True positives", ({ tp }) => tp, "count"],
    ["False positives", ({ fp }) => fp, "count"],
    ["False negatives", ({ fn }) => fn, "count"],
    curve.negative_count
      ? ["Specificity", ({ falsePositiveRate }) => 1 - falsePositiveRate, "share"]
      : ["False positives per image", ({ fp }) => fp / imageCount, "score"],
  ];
  const createRow = (scope, title, texts) => createElement("tr", {}, createElement("th", { scope }, title),
    ...texts.map((text) => createElement(scope === "col" ? "th" : "td", { className: "number" }, text)));
  const rows = metrics.map(([title, getValue, style]) => {
    const [formatValue, formatDifference] = formats[style];
    const comparison = current ? [formatValue(getValue(current)), formatDifference(getValue(selected) - getValue(current))] : [];
    return createRow("row", title, [formatValue(getValue(selected)), ...comparison]);
  });
  const headings = [`At ${selected.threshold}`, ...(current ? [current.threshold === null ? "As audited" : `As audited (${current.threshold})`, "Change"] : [])];
  return createElement("table", {}, createElement("thead", {}, createRow("col", "Metric", headings)), createElement("tbody", {}, ...rows));
}

function formatThresholdOption({ class_name: className }, threshold) {
  const argument = className ? `${className}=${threshold}` : `${threshold}`;
  return `--threshold ${/^\w[\w.=]*$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`}`;
}

function describeSelection(curve, points, metric, target, selected) {
  const subject = curve.class_name || "all classes together";
  if (!points.length) return ["No threshold", `The model has no true positive of ${subject} at any score.`];
  if (!selected) {
    const maximum = points.reduce((value, point) => Math.max(value, point[metric]), 0);
    return ["Not reachable", `No threshold gives ${subject} a ${metric} of ${target / 10}%. The highest is ${formatShare(maximum)}.`];
  }
  const goal = metric === "f1" ? "The best F1" : `The highest ${metric === "recall" ? "precision" : "recall"} with a ${metric} of at least ${target / 10}%`;
  const count = metric === "recall" ? curve.positive_count : selected.tp + selected.fp;
  const noun = metric === "recall" ? "ground-truth item" : "prediction";
  const caution = count < MIN_RELIABLE_COUNT ? ` It rests on only ${formatCount(count, noun)}, so new data may differ widely.` : "";
  return [`Threshold ${selected.threshold}`, `${goal}, for ${subject}, on this sample.${caution}`];
}

async function startOperatingPoints(block) {
  const { curves, imageCount, targetStep } = await readPayload(block);
  if (!curves.length) return;
  const classCurves = curves.filter((curve) => curve.class_name);
  // A top-1 decision among more than two classes takes no threshold.
  const acceptsThreshold = classCurves.length <= 2 || classCurves.some((curve) => curve.current?.[0] !== null);
  const view = new View(block.dataset.state);
  const classOptions = curves.map((curve, index) => [index, curve.class_name || "All classes"]);
  classOptions.push(...classOptions.splice(1).sort(([, first], [, second]) => compareText(first, second)));
  const classMenu = view.bind("class", createSelect("class", classOptions));
  const metricMenu = view.bind("metric", createSelect("metric", Object.entries(TARGET_TITLES)));
  const createTargetInput = (type, ariaLabel) =>
    view.bind("target", createElement("input", { type, name: type === "number" ? "target" : "", ariaLabel, min: 0, max: 100, step: targetStep / 10, value: 80 }));
  const targetInput = createTargetInput("number", "Target, in percent");
  const targetControls = [createElement("label", {}, targetInput, "%"), createTargetInput("range", "Target")];
  const output = createElement("output");
  const details = createElement("div");
  const charts = createElement("div");
  block.append(
    createElement("div", { className: "controls" }, createLabel("Class", classMenu), createLabel("Target", metricMenu), ...targetControls),
    createElement("div", { className: "operating-points" }, createElement("div", {}, output, details), charts),
  );

  view.start(() => {
    const curve = curves[classMenu.value];
    const metric = metricMenu.value;
    const points = curve.thresholds.map((threshold, index) => describePoint(curve, threshold, curve.true_positives[index], curve.false_positives[index]));
    const isValid = metric === "f1" || (targetInput.value !== "" && targetInput.validity.valid);
    const target = Math.round(targetInput.value * 10);
    const selected = isValid ? selectPoint(points, metric, target) : undefined;
    const current = curve.current && describePoint(curve, ...curve.current);
    const [headline, sentence] = isValid
      ? describeSelection(curve, points, metric, target, selected)
      : ["No target", `Enter a percentage from 0 to 100, in steps of ${targetStep / 10}.`];
    for (const control of targetControls) control.hidden = metric === "f1";
    output.replaceChildren(createElement("b", { className: "threshold" }, headline), createElement("p", {}, sentence));
    details.replaceChildren();
    if (selected) details.append(createComparisonTable(curve, imageCount, selected, current));
    if (selected && acceptsThreshold) details.append(createElement("pre", { className: "command" }, formatThresholdOption(curve, selected.threshold)));
    const markers = [[current, "current", "audited"], [selected, "selected", selected?.threshold]];
    const targetLine = isValid ? { key: metric, value: target / TARGET_SCALE } : null;
    const drawnPoints = points.length ? [{ ...points[0], recall: 0 }, ...points] : [];
    charts.replaceChildren(createCurveChart(drawnPoints, ["recall", "Recall"], ["precision", "Precision"], markers, targetLine));
    if (curve.negative_count) {
      const rocPoints = [describePoint(curve, null, 0, 0), ...points].flatMap((point, index, all) =>
        index ? [describePoint(curve, null, all[index - 1].tp, point.fp), point] : [point]);
      rocPoints.push(describePoint(curve, null, rocPoints.at(-1).tp, curve.negative_count));
      charts.append(createCurveChart(rocPoints, ["falsePositiveRate", "False positive rate (ROC curve)"], ["recall", "Recall"], markers, targetLine));
    }
  });
}
