"use strict";
// Only one page of cases is in the document at a time. Text from reports is only ever set as text.
const PAGE = 100;
const ORDER = ["failed", "error", "waived", "skipped", "rejected", "passed"];
const byId = (id) => document.getElementById(id);
const cases = JSON.parse(byId("data").textContent)
  .map(([id, spec, implementation, device, outcome, margin, details]) => (
    { id, spec, implementation, device, outcome, details, margin: margin === "inf" ? Infinity : parseFloat(margin), check: details?.checks ?? [] }))
  .sort((a, b) => ORDER.indexOf(a.outcome) - ORDER.indexOf(b.outcome) || (b.margin || 0) - (a.margin || 0));
const form = byId("filters");
const menus = [...form.querySelectorAll("select")];
let start = 0;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// A map is "SHAPE;ROW/ROW/...", with a digit for each cell: 0 has no error, and 9 nothing else.
function errorMap(name, map) {
  const [shape, cells = ""] = map.split(";");
  const rows = cells.split("/");
  const canvas = Object.assign(element("canvas", ""), { width: rows[0].length, height: rows.length });
  Object.assign(canvas.style, { width: "384px", height: `${Math.min(Math.max(rows.length * 8, 24), 192)}px` });
  const pen = canvas.getContext("2d");
  rows.forEach((row, y) => [...row].forEach((digit, x) => {
    pen.fillStyle = `rgba(214, 40, 30, ${digit === "0" ? 0 : 0.4 + digit / 15})`;
    pen.fillRect(x, y, 1, 1);
  }));
  const axes = element("small", "", "The last axis runs across, and the others down.");
  return element("figure", "", element("figcaption", "", `Wrong elements of ${name} [${shape}]`, axes), canvas);
}

function detail({ details }) {
  return element("div", "detail",
    details.waiver && element("p", "waived", `Waived: ${details.waiver}`),
    ...Object.entries(details.maps).map(([name, map]) => errorMap(name, map)),
    element("pre", "", details.message),
    details.command && element("pre", "command", details.command));
}

function row(item, index) {
  const margin = Number.isNaN(item.margin) ? "" : `margin ${item.margin === Infinity ? "∞" : +item.margin.toPrecision(3)}`;
  const line = element(item.details ? "summary" : "div", item.device === "emulated" ? "row emulated" : "row",
    element("span", item.outcome, item.outcome, element("small", "", item.check.join(", "))),
    element("code", "", item.id), element("span", "", item.device), element("span", "", margin));
  const made = element(item.details ? "details" : "div", "case", line);
  if (item.details) made.append(detail(item));
  made.open = index === 0 && item.check.length > 0;
  return made;
}

function show(first = 0) {
  const words = form.elements.text.value.split(/[\s*]+/);
  const found = cases.filter((item) => words.every((word) => item.id.includes(word))
    && menus.every((menu) => !menu.value || [item[menu.name]].flat().includes(menu.value)));
  start = first;
  const end = Math.min(start + PAGE, found.length);
  byId("cases").replaceChildren(...found.slice(start, end).map(row));
  byId("count").textContent = found.length ? `${start + 1} to ${end} of ${found.length.toLocaleString("en")}` : "No case matches.";
  byId("previous").disabled = start === 0;
  byId("next").disabled = end === found.length;
}

for (const menu of menus) {
  for (const value of [...new Set(cases.flatMap((item) => item[menu.name]))].sort()) menu.add(new Option(value, value));
}
form.addEventListener("input", () => show());
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => setTimeout(() => show()));
byId("previous").addEventListener("click", () => show(start - PAGE));
byId("next").addEventListener("click", () => show(start + PAGE));
for (const button of document.querySelectorAll("#matrix button")) {
  button.addEventListener("click", () => {
    for (const menu of menus) menu.value = button.dataset[menu.name] ?? "";
    form.elements.text.value = "";
    show();
    byId("cases-title").scrollIntoView();
  });
}
show();
