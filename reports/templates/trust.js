"use strict";
const form = document.querySelector("form");
const raterId = `rater-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
const buildCsvRows = () => [...new FormData(form)].map(([pairId, rating]) => `${raterId},${pairId},${rating}\r\n`);
let hasUnsavedRatings = false;

function updateFooter() {
  const ratingCount = buildCsvRows().length;
  form.querySelector("output").value = ratingCount;
  form.querySelector("footer button").disabled = ratingCount === 0;
}

form.addEventListener("change", (event) => {
  hasUnsavedRatings ||= event.target.type === "radio";
  updateFooter();
});

// After Back, a browser may restore the radio buttons or the button's state without a change event.
addEventListener("pageshow", updateFooter);

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["rater,pair,rating\r\n", ...buildCsvRows()], { type: "text/csv" }));
  link.download = `${raterId}.csv`;
  link.click();
  hasUnsavedRatings = false;
});

addEventListener("beforeunload", (event) => {
  if (hasUnsavedRatings) event.preventDefault();
});
