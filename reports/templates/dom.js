// Helpers that every script shares. Text is only ever appended as text nodes, and never parsed as HTML or as a selector.
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const countFormat = new Intl.NumberFormat("en");
const formatCount = (count, noun) => countFormat.format(count) + (noun ? ` ${noun}${count === 1 ? "" : "s"}` : "");
const compareText = new Intl.Collator("en", { numeric: true }).compare;

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createLabel = (text, control) => createElement("label", {}, text, control);
const createButton = (text, onclick) => createElement("button", { type: "button", onclick }, text);
const createLegendKey = (swatchClass, text) =>
  createElement("span", {}, createElement("i", { className: `swatch ${swatchClass}` }), text);

/** `options` holds pairs of a value and its text. The first is the default. */
function createSelect(name, options) {
  return createElement("select", { name }, ...options.map(([value, text]) => new Option(text, value)));
}

/** `facts` holds pairs of a term and its description, which is text or a node. */
function createFactList(facts) {
  const elements = facts.flatMap(([term, description]) => [createElement("dt", {}, term), createElement("dd", {}, description)]);
  return createElement("dl", { className: "facts" }, ...elements);
}

/** Decodes the element that `encode_payload` wrote into `container`. */
function readPayload(container) {
  const binary = atob(container.querySelector("script").textContent);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
