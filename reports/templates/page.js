// Starts every view. The page is readable without JavaScript, so the scripts create every control.
function highlightCurrentLink(entries) {
  const section = entries.find((entry) => entry.isIntersecting)?.target;
  if (!section) return;
  for (const link of queryAll("nav a")) link.ariaCurrent = link.hash === `#${section.id}` ? "location" : null;
}

const sectionObserver = new IntersectionObserver(highlightCurrentLink, { rootMargin: "-20% 0px -79% 0px" });
for (const section of queryAll("main > [id]")) sectionObserver.observe(section);

addEventListener("beforeprint", () => {
  for (const details of queryAll("details")) details.open = true;
  // A recipe has one class name to a line, which would fill several pages.
  for (const recipe of queryAll("#provenance details pre")) recipe.textContent = recipe.textContent.replaceAll(/",\n +"/g, '", "');
});

const START_FUNCTIONS = {
  ".table-block": startTable,
  ".examples-block": startGallery,
  ".confusion-matrix-block": startConfusionMatrix,
  ".operating-points-block": startOperatingPoints,
  ".explorer": startExplorer,
  ".sign-off": startSignOff,
};
await Promise.all(Object.entries(START_FUNCTIONS).flatMap(([selector, start]) => queryAll(selector).map((block) => start(block))));
if (!history.state?.isVisited) scrollToAnchor();
history.replaceState({ isVisited: true }, "");
document.documentElement.dataset.ready = "true";
