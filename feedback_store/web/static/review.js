// Keys for going through a list of feedback. Everything also works with Tab, Space and Enter alone.
const boxes = [...document.querySelectorAll("input[name=id][type=checkbox]")];
const reason = document.getElementById("reason");
const row = () => document.activeElement.closest("tbody tr");
const box = () => row()?.querySelector("input[name=id]");

function move(by) {
  const next = boxes[box() ? boxes.indexOf(box()) + by : 0];
  next?.focus();
  next?.closest("tr").scrollIntoView({ block: "nearest" });
}

function mark(action) {
  if (!boxes.some((one) => one.checked)) box()?.click();
  document.querySelector(`button[value=${action}]`).click();
}

const keys = {
  j: () => move(1),
  k: () => move(-1),
  x: () => box()?.click(),
  r: () => reason.focus(),
  e: () => mark("exclude"),
  i: () => mark("include"),
  c: () => row()?.querySelector("a.correct")?.click(),
};

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
});

document.getElementById("all")?.addEventListener("change", (event) => {
  for (const one of boxes) one.checked = event.target.checked;
});

// After a form, go on from the record that it was about.
addEventListener("load", () => document.querySelector("tr:target input[name=id]")?.focus());
