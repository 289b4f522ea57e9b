// The page's state is the query in the URL's fragment, as in `#explorer?explorer.class=3`. Each view sets its controls
// from that query and then draws itself from its controls, so the two agree after Back, a reload or a pasted link.
const views = [];
let pageState = parseFragment(location.hash).parameters;

function parseFragment(fragment) {
  const [, anchor, query] = /^#?([^?]*)\??(.*)$/s.exec(fragment);
  return { anchor, parameters: new URLSearchParams(query) };
}

function writeHistory(method, anchor = parseFragment(location.hash).anchor) {
  const query = pageState.toString();
  history[method]({ isVisited: true }, "", `#${anchor}${query && "?"}${query}`);
}

function renderViews() {
  for (const view of views) view.update();
}

function scrollToAnchor() {
  const target = document.getElementById(parseFragment(location.hash).anchor);
  if (!target) return;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

/** A part of the page whose state is the parameters that start with its name. */
class View {
  #name;
  #bindings = [];
  #render;
  #renderedState;

  constructor(name) {
    this.#name = name;
  }

  get(key) {
    return pageState.get(`${this.#name}.${key}`);
  }

  /** Applies `changes`, in which null deletes a key. Any other change returns to the first page. */
  set(changes, { isFinal = true } = {}) {
    for (const [key, value] of Object.entries({ page: null, ...changes })) {
      if (value === null) pageState.delete(`${this.#name}.${key}`);
      else pageState.set(`${this.#name}.${key}`, value);
    }
    this.update();
    if (isFinal) writeHistory("replaceState");
  }

  /** Ties `control` to `key`. Its present value is the default, which also replaces a value that it does not offer. */
  bind(key, control) {
    const defaultValue = control.value;
    const store = (isFinal) => this.set({ [key]: control.value === defaultValue ? null : control.value }, { isFinal });
    control.setAttribute("autocomplete", "off");
    // Browsers limit the rate of history updates, which a slider would exceed.
    control.oninput = () => store(control.type !== "range");
    control.onchange = () => store(true);
    this.#bindings.push({ key, control, defaultValue });
    return control;
  }

  start(render) {
    this.#render = render;
    views.push(this);
    this.update();
  }

  update() {
    const describeState = () =>
      JSON.stringify([[...pageState].filter(([key]) => key.startsWith(`${this.#name}.`)), this.#bindings.map(({ control }) => control.value)]);
    if (describeState() === this.#renderedState) return;
    for (const { key, control, defaultValue } of this.#bindings) {
      const value = this.get(key) ?? defaultValue;
      if (control.value !== value) control.value = value;
      if (control.selectedIndex === -1) control.value = defaultValue;
    }
    this.#render();
    this.#renderedState = describeState();
  }

  /** Returns an element with Previous and Next buttons. Its `show` clamps the page, and returns the page's range. */
  createPager(onTurn) {
    const label = createElement("span");
    const buttons = [createButton("Previous"), createButton("Next")];
    const pager = createElement("span", { className: "pager" }, label, ...buttons);
    pager.show = (itemCount, pageSize) => {
      const pageCount = Math.max(Math.ceil(itemCount / pageSize), 1);
      const page = Math.min(Math.max(Number.parseInt(this.get("page")) || 1, 1), pageCount);
      const range = [(page - 1) * pageSize, Math.min(page * pageSize, itemCount)];
      label.textContent = `${formatCount(range[0] + 1)}–${formatCount(range[1])} of ${formatCount(itemCount)}`;
      pager.hidden = pageCount === 1;
      [page - 1, page + 1].forEach((nextPage, index) => {
        const isEnabled = nextPage >= 1 && nextPage <= pageCount;
        buttons[index].ariaDisabled = String(!isEnabled);
        buttons[index].onclick = isEnabled ? () => (this.set({ page: nextPage }), onTurn?.()) : null;
      });
      return range;
    };
    return pager;
  }
}

/** Returns a link that replaces the explorer's state with `parameters`. */
function createExplorerLink(parameters, ...children) {
  const query = new URLSearchParams(Object.entries(parameters).map(([key, value]) => [`explorer.${key}`, value]));
  return createElement("a", { href: `#explorer?${query}` }, ...children);
}

for (const link of queryAll("a[data-query]")) link.setAttribute("href", `#explorer?${link.dataset.query}`);

// A link within the page keeps the state of the other views.
addEventListener("click", (event) => {
  const fragment = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!fragment || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  dialog.close();
  const { anchor, parameters } = parseFragment(fragment);
  if (fragment.includes("?")) {
    pageState = new URLSearchParams([...[...pageState].filter(([key]) => !key.startsWith("explorer.")), ...parameters]);
  }
  writeHistory("pushState", anchor);
  renderViews();
  scrollToAnchor();
});

addEventListener("popstate", ({ state }) => {
  dialog.close();
  pageState = parseFragment(location.hash).parameters;
  renderViews();
  if (!state?.isVisited && location.hash.includes("?")) scrollToAnchor();
});
addEventListener("pageshow", renderViews);
