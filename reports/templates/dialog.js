// The dialog that enlarges one picture of a sequence.
const dialog = document.querySelector("dialog");
let dialogSequence;

/**
 * Opens item `index` of `length`. `describe(index)` returns its `title`, and the nodes of its `picture` and `details`.
 * `options` are controls that stay while the items change.
 */
function openDialog({ length, index, describe, options }) {
  dialogSequence = { length, index, describe };
  dialog.querySelector(".options").replaceChildren(...options);
  renderDialog();
  dialog.showModal();
}

function renderDialog(offset = 0) {
  const { length, describe } = dialogSequence;
  const index = (dialogSequence.index = (dialogSequence.index + offset + length) % length);
  const { title, picture, details } = describe(index);
  const hadFocus = dialog.querySelector(".details").contains(document.activeElement);
  dialog.querySelector("h3").textContent = title;
  dialog.querySelector(".position").textContent = `${formatCount(index + 1)} of ${formatCount(length)}`;
  dialog.querySelector(".panel").replaceChildren(...picture);
  dialog.querySelector(".details").replaceChildren(...details);
  if (hadFocus) dialog.querySelector("[autofocus]").focus();
}

function makeEnlargeable(frame, caption, enlarge) {
  Object.assign(frame, { tabIndex: 0, role: "button", ariaLabel: `Enlarge: ${caption}`, onclick: enlarge });
  frame.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    enlarge();
  };
}

function createOpacitySlider() {
  const slider = createElement("input", { type: "range", min: 0, max: 100, step: 5, defaultValue: 100, autocomplete: "off" });
  return [slider, createElement("label", { className: "opacity-control" }, "Overlay", slider)];
}

function describePanel(panel) {
  const picture = [...panel.cloneNode(true).children];
  for (const name of ["role", "tabindex", "aria-label"]) picture[0].removeAttribute(name);
  const fileName = panel.closest("[data-file-name]")?.dataset.fileName;
  const legend = (panel.closest(".examples-block") ?? panel.closest(".trust"))?.querySelector(".legend");
  const keys = legend
    ? queryAll(":scope > span", legend).map((key) => key.cloneNode(true))
    : [["truth", "Ground truth"], ["prediction", "Prediction"], ["region", "Region tested"]]
        .filter(([role]) => panel.querySelector(`path.${role}`))
        .map(([role, text]) => createLegendKey(role, text));
  return {
    title: panel.closest(".example, li, section").querySelector("h4, h3, a")?.firstChild?.textContent ?? "",
    picture,
    details: [...(fileName ? [createFactList([["File", fileName]])] : []), createElement("p", { className: "legend" }, ...keys)],
  };
}

function enlargePanel(panel) {
  const panels = staticPanels.filter((other) => !other.closest("[hidden]"));
  const [slider, sliderLabel] = createOpacitySlider();
  slider.oninput = () => dialog.style.setProperty("--overlay-opacity", slider.value / 100);
  slider.oninput();
  function describe(index) {
    sliderLabel.hidden = !panels[index].querySelector(".overlay");
    return describePanel(panels[index]);
  }
  openDialog({ length: panels.length, index: panels.indexOf(panel), describe, options: [sliderLabel] });
}

const staticPanels = queryAll("main .panel").filter((panel) => !panel.closest("a"));
for (const panel of staticPanels) {
  makeEnlargeable(panel.querySelector(".frame"), panel.lastElementChild.textContent, () => enlargePanel(panel));
}
dialog.onclick = ({ target }) => {
  if (target === dialog) dialog.close();
  else if (target.dataset.offset) renderDialog(Number(target.dataset.offset));
};
dialog.onkeydown = ({ key, target, altKey, metaKey }) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (offset && target.type !== "range" && !altKey && !metaKey) renderDialog(offset);
};
