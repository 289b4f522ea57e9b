// Adds and removes signers. The entries survive a reload in the tab's session storage, and never enter the URL.
function startSignOff(block) {
  const storageKey = `sign-off ${location.pathname} ${block.dataset.report}`;
  const listSigners = () => queryAll(".signer", block);
  const listEntries = () => queryAll("[contenteditable]", block);
  const radios = queryAll("[type=radio]", block);
  const emptySigner = block.querySelector(".signer").cloneNode(true);
  const removeButton = createButton("Remove the last signer", () => changeSignerCount(-1));
  const controls = createElement("div", { className: "controls" }, createButton("Add a signer", () => changeSignerCount(1)), removeButton);
  block.append(controls);

  function setSignerCount(count) {
    for (const signer of listSigners().slice(count)) signer.remove();
    while (listSigners().length < count) {
      const signer = emptySigner.cloneNode(true);
      signer.querySelector("legend").textContent = `Signer ${listSigners().length + 1}`;
      controls.before(signer);
    }
    removeButton.ariaDisabled = String(count === 1);
  }

  function changeSignerCount(change) {
    setSignerCount(Math.max(listSigners().length + change, 1));
    if (change > 0) listSigners().at(-1).querySelector("[contenteditable]").focus();
    saveEntries();
  }

  function saveEntries() {
    const decision = radios.find((radio) => radio.checked)?.value;
    const texts = listEntries().map((entry) => entry.innerText);
    accessStorage((storage) => storage.setItem(storageKey, JSON.stringify({ signerCount: listSigners().length, decision, texts })));
  }

  const saved = JSON.parse(accessStorage((storage) => storage.getItem(storageKey)) ?? "null");
  if (saved) {
    setSignerCount(saved.signerCount);
    for (const radio of radios) radio.checked = radio.value === saved.decision;
    listEntries().forEach((entry, index) => (entry.textContent = saved.texts[index]));
  }
  block.addEventListener("input", saveEntries);
}

/** A browser that blocks site data throws on any access. The entries then last only until a reload. */
function accessStorage(operation) {
  try {
    return operation(sessionStorage);
  } catch {
    return null;
  }
}
