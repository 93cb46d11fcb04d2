// The list of cases, one page at a time. The address after # says which, so every view has a link.
const PAGE = 100;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const failingConfigs = data.tunings.map((pairs) => pairs.filter(([, status]) => status === "failed").map(([name]) => name));
const cases = data.cases.map((item) => {
  const { place = 0, tuning = 0, remarks = [] } = item;
  return Object.assign(item, data.places[place], {
    remarks, check: item.check ?? [], fault: item.fault?.toString(), tone: data.tones[item.outcome],
    configs: data.tunings[tuning], config: failingConfigs[tuning], build: item.report && (item.build ?? "no build id"),
    command: item.command ?? (item.blocks && remarks.map((number) => data.remarks[number].command).find(Boolean)),
  });
});
const form = byId("filters");
const menus = [...form.querySelectorAll("select")];

// A condition is "dtype=float16", or "n=64..127".
function testOf(condition) {
  const [, name, low, high] = condition.match(/^([^=]+=)(\d+)\.\.(\d+)$/) ?? [];
  const isWithin = (size) => +low <= size && size <= +high;
  const fits = name ? (part) => part.startsWith(name) && isWithin(+part.slice(name.length)) : (part) => part === condition;
  return (item) => item.id.replace(/^([^/]*\/){3}/, "").split(/,(?=[\p{L}\p{N}_.]+=)/u).some(fits);
}

function matching(wanted) {
  const words = (wanted.get("text") ?? "").toLowerCase().split(/[\s*]+/).filter(Boolean);
  const tests = [
    ...menus.filter(({ name }) => wanted.get(name)).map(({ name }) => (item) => [item[name]].flat().includes(wanted.get(name))),
    ...words.map((word) => (item) => `${item.id} ${item.test ?? ""}`.toLowerCase().includes(word)),
    ...wanted.getAll("case").map((id) => (item) => item.id === id),
    ...wanted.getAll("remark").map((number) => (item) => item.remarks.includes(+number)),
    ...wanted.getAll("has").map(testOf),
  ];
  return cases.filter((item) => tests.every((test) => test(item)));
}

function showPager(pager, text, wanted, page, pages) {
  pager.querySelector(".count").textContent = text;
  for (const [name, other] of [["previous", page - 1], ["next", page + 1]]) {
    const link = pager.querySelector(`.${name}`);
    const there = new URLSearchParams(wanted);
    there.set("page", other);
    if (other >= 1 && other <= pages) link.href = `#${there}`;
    else link.removeAttribute("href");
  }
}

// `open` has the positions of the cases that the reader had opened, if they have been here before.
function showCases(wanted, open) {
  for (const menu of menus) menu.value = wanted.get(menu.name) ?? "";
  form.elements.text.value = wanted.get("text") ?? "";
  const only = [...wanted.getAll("case"), ...wanted.getAll("has"), ...wanted.getAll("remark").map((number) => data.remarks[number]?.text)];
  byId("only").textContent = only.length ? `Only: ${only.join(", ")}` : "";
  const found = matching(wanted);
  const pages = Math.ceil(found.length / PAGE);
  const page = Math.max(Math.min(parseInt(wanted.get("page"), 10) || 1, pages), 1);
  const start = (page - 1) * PAGE;
  const shown = found.slice(start, start + PAGE);
  const isOpen = (item, index) => open?.includes(index) ?? (wanted.has("case") || (index === 0 && (item.tone === "bad" || found.length === 1)));
  byId("cases").replaceChildren(...shown.map((item, index) => caseLine(item, isOpen(item, index))));
  const text = found.length ? `${start + 1} to ${start + shown.length} of ${found.length.toLocaleString("en")}` : "No case matches.";
  for (const pager of document.querySelectorAll(".pager")) showPager(pager, text, wanted, page, pages);
}

for (const menu of menus) {
  const values = [...new Set(cases.flatMap((item) => item[menu.name]))].filter(Boolean);
  const label = (value) => (menu.name === "fault" ? `${value}: ${data.faults[value - 1]}` : value);
  for (const value of values.sort(new Intl.Collator("en", { numeric: true }).compare)) menu.add(new Option(label(value), value));
  menu.parentElement.hidden = values.length < (menu.name === "build" ? 2 : 1);
}
