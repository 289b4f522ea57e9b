// Draws an entry, or a whole image, with its ground truth and predictions.
const CROP_SCALE = 1.7;
const MIN_CROP_FRACTION = 0.25;
const MIN_CROP_WIDTH = 120;
const MAX_SECONDARY_ENTRY_COUNT = 300;
const MAX_LABELED_ENTRY_COUNT = 8;
let tileUrls;

function getTileUrl(id) {
  tileUrls ??= JSON.parse(document.getElementById("tile-urls").textContent);
  return tileUrls[id] ?? document.getElementById(id)?.firstElementChild.getAttribute("href") ?? "";
}

const formatScore = (score) => score.toFixed(score < 0.01 ? 4 : 2);
const listShapes = (entry) => [["truth", entry.trueShape], ["prediction", entry.predictedShape]].filter(([, shape]) => shape);

/** Returns the image's width and height. If they are unknown, those that enclose its boxes. */
function getImageSize(image) {
  if (image.width) return [image.width, image.height];
  const boxes = image.entries.flatMap(listShapes).map(([, shape]) => shape.box);
  return [2, 3].map((axis) => boxes.reduce((maximum, box) => Math.max(maximum, box[axis]), 1));
}

/** Returns a 4:3 view as left, top, width and height: around `boxes`, or else of the whole image. */
function computeView(image, boxes) {
  const size = getImageSize(image);
  let width = Math.max(size[0], (size[1] * 4) / 3);
  let center = size.map((length) => length / 2);
  if (boxes.length) {
    const minima = [0, 1].map((axis) => Math.min(...boxes.map((box) => box[axis])));
    const maxima = [2, 3].map((axis) => Math.max(...boxes.map((box) => box[axis])));
    const hasDetail = image.tiles.slice(1).some(([, ...region]) => [0, 1].every((axis) => region[axis] <= minima[axis] && maxima[axis] <= region[axis + 2]));
    const extent = Math.max(maxima[0] - minima[0], ((maxima[1] - minima[1]) * 4) / 3);
    width = Math.min(width, Math.max(CROP_SCALE * extent, MIN_CROP_WIDTH, hasDetail ? 0 : MIN_CROP_FRACTION * width));
    center = [0, 1].map((axis) => (minima[axis] + maxima[axis]) / 2);
  }
  const lengths = [width, (width * 3) / 4];
  const origin = lengths.map((length, axis) =>
    length >= size[axis] ? (size[axis] - length) / 2 : Math.min(Math.max(center[axis] - length / 2, 0), size[axis] - length));
  return [...origin, ...lengths];
}

function formatShapeLabel(model, entry, role, shape) {
  return model.classNames[shape.classIndex] + (role === "prediction" ? ` ${formatScore(entry.score)}` : "");
}

function createOutlines(model, entries) {
  return entries.flatMap((entry) => listShapes(entry).flatMap(([role, shape]) => {
    const [left, top, right, bottom] = shape.box;
    const polygons = shape.polygons ?? [[[left, top], [right, top], [right, bottom], [left, bottom]]];
    const d = polygons.map((polygon) => `M${polygon.join(" ")}Z`).join("");
    const title = createSvgElement("title", {}, formatShapeLabel(model, entry, role, shape));
    return [createSvgElement("path", { class: "halo", d }), createSvgElement("path", { class: role, d }, title)];
  }));
}

function createBoxLabels(model, entry, [left, top, width, height]) {
  return listShapes(entry).map(([role, shape]) => {
    const [x1, y1, x2, y2] = shape.box;
    const label = createElement("span", { className: `box-label ${role}` }, formatShapeLabel(model, entry, role, shape));
    label.style.setProperty("--x", `${(100 * ((x1 + x2) / 2 - left)) / width}%`);
    label.style.setProperty("--y", `${(100 * ((role === "truth" ? y2 : y1) - top)) / height}%`);
    return label;
  });
}

/** Returns a frame that shows `image` with `entries` in bold and, if `showsOthers`, its other entries in thin lines. */
function createPicture(model, image, entries, { isCropped, showsOthers, showsLabels = true }) {
  const view = computeView(image, isCropped ? entries.flatMap(listShapes).map(([, shape]) => shape.box) : []);
  const [width, height] = getImageSize(image);
  const tiles = image.tiles.map(([id, x, y, right, bottom]) =>
    createSvgElement("image", { href: getTileUrl(id), x, y, width: right - x, height: bottom - y, preserveAspectRatio: "none" }));
  const boldShapes = new Set(entries.flatMap(listShapes).map(([, shape]) => shape.index));
  const omitBold = (shape) => (boldShapes.has(shape?.index) ? null : shape);
  const others = showsOthers ? image.entries.map((entry) => ({ ...entry, trueShape: omitBold(entry.trueShape), predictedShape: omitBold(entry.predictedShape) })).slice(0, MAX_SECONDARY_ENTRY_COUNT) : [];
  const svg = createSvgElement(
    "svg",
    { viewBox: view.join(" "), role: "img", "aria-label": image.name },
    createSvgElement("rect", { class: "placeholder", width, height }),
    ...tiles,
    createSvgElement("g", { class: "secondary" }, ...createOutlines(model, others)),
    ...createOutlines(model, entries.slice(0, MAX_SECONDARY_ENTRY_COUNT)),
  );
  const labeledEntries = showsLabels && entries.length <= MAX_LABELED_ENTRY_COUNT ? entries : [];
  const otherLabels = isCropped || others.length > MAX_LABELED_ENTRY_COUNT ? [] : others.flatMap((entry) => createBoxLabels(model, entry, view));
  for (const label of otherLabels) label.classList.add("secondary");
  const labels = labeledEntries.flatMap((entry) => createBoxLabels(model, entry, view));
  const frame = createElement("div", { className: "frame" }, svg, ...otherLabels, ...labels);
  if (!tiles.length) frame.append(createElement("p", { className: "notice" }, "Picture not in this file"));
  return frame;
}
