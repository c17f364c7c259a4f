// Text reaches the page only as text nodes, and reaches Plotly, which reads tags in labels, only through `plain`.
const COLOURS = ["#2b6cb0", "#e08a1e", "#1a9667", "#8b5fbf", "#c8483b", "#2aa5b8", "#a3803b", "#d267a5", "#6b7686"];
const OUTCOMES = new Map(Object.entries({
  correct: "#1a9667", wrong: "#c8483b", unparsed: "#8b5fbf", truncated: "#e08a1e", timeout: "#6b7686", error: "#1d2430",
}));
const PAGE = 25;

const plain = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const distinct = (values) => [...new Set(values)];
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

// Charts

const shades = new Map(); // of the chart that is being put together
function colour(name) {
  if (!shades.has(name)) shades.set(name, COLOURS[shades.size] ?? `hsl(${(shades.size * 137) % 360}, 45%, 70%)`);
  return shades.get(name);
}

const byRound = () => ({ title: { text: "round", standoff: 4 }, type: "category", categoryorder: "array", categoryarray: ROUNDS });

const pending = [];
function chart(id, title, note, traces, layout) {
  shades.clear();
  if (!traces.length) return;
  const plot = Object.assign(element("div", ""), { id, role: "img", ariaLabel: `A chart: ${title}` });
  byId("charts").append(element("div", "card", element("h2", "", title), element("p", "quiet", note), plot));
  pending.push([plot, traces, {
    height: 250, margin: { l: 44, r: 8, t: 8, b: 36 }, font: { family: "system-ui, sans-serif", size: 11 },
    barmode: "stack", showlegend: true, legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: byRound(), yaxis: { rangemode: "tozero" }, ...layout,
  }, { responsive: true, displayModeBar: false }]);
}

// One stack of bars for each value of `place`, and one colour for each of `name`.
function bars(rows, name, key, place = (row) => row.round, shade = colour) {
  const places = distinct(rows.map(place));
  return distinct(rows.map(name)).map((each) => ({
    type: "bar", name: plain(each), marker: { color: shade(each) }, x: places.map(plain),
    y: places.map((at) => sum(rows.filter((row) => name(row) === each && place(row) === at), key)),
  }));
}

const setName = (name) => (name === "validation" && DATA.chosen_by === "training" ? "training tasks" : name);

function rewards() {
  return Object.keys(DATA.graded ? DATA.scores[0] : {}).map((name) => ({
    name: plain(setName(name)), mode: "lines+markers", line: { color: colour(name) },
    x: DATA.places, y: DATA.scores.map((round) => round[name].reward),
  }));
}

function accuracy() {
  const held = Object.keys(DATA.scores[0] ?? {}).map((name) => {
    const scores = DATA.scores.map((round) => round[name]);
    return {
      name: plain(setName(name)), mode: "lines+markers", line: { color: colour(name) },
      x: DATA.places, y: scores.map((score) => score.accuracy),
      error_y: {
        array: scores.map((score) => score.high - score.accuracy), thickness: 1,
        arrayminus: scores.map((score) => score.accuracy - score.low),
      },
    };
  });
  return held.concat(Object.entries(DATA.training).map(([name, shares]) => ({
    name: plain(`training: ${name}`), mode: "lines+markers", line: { color: colour(name), dash: "dot" },
    x: shares.map(([round]) => String(round)), y: shares.map(([, share]) => share),
  })));
}

function losses() {
  const done = new Map();
  return DATA.losses.map(({ name, round, steps, width, points }) => {
    const before = done.get(name) ?? 0;
    done.set(name, before + steps);
    return {
      name: plain(name), legendgroup: plain(name), showlegend: !before, text: `round ${round}`,
      mode: points.length > 1 ? "lines" : "markers", line: { color: colour(name), width: 1.5 },
      x: points.map((_, i) => before + Math.min(steps, (i + 1) * width)), y: points,
    };
  });
}

const ROUNDS = distinct(DATA.counts.map((row) => String(row.round)));
const byScore = () => ({ ...byRound(), categoryarray: distinct([...DATA.places, ...ROUNDS]) });
const graded = DATA.counts.filter((row) => row.outcome !== "ungraded");
const helped = (stage) => (DATA.assisted.includes(stage) ? `${stage} (with help)` : stage);
const byStage = (row) => `${row.round} ${helped(row.stage)}`;
const shares = { barnorm: "fraction", yaxis: { tickformat: ".0%" }, xaxis: { type: "category", automargin: true } };
const outcomes = [...OUTCOMES.keys()];
const roles = distinct(DATA.sources.map((row) => row.role));
const source = (row) => `${helped(row.stage)}${row.label ? `, ${row.label}` : ""}${roles.length > 1 ? ` → ${row.role}` : ""}`;
const labelled = graded.filter((row) => row.label && row.first);
const spent = DATA.counts.filter((row) => row.prompt_tokens || row.completion_tokens);
const read = spent.map((row) => ({ ...row, role: `${row.role}, prompts`, tokens: row.prompt_tokens }));
const written = spent.map((row) => ({ ...row, role: `${row.role}, sampled`, tokens: row.completion_tokens }));

chart("reward", "Mean reward", "After the round.", rewards(), { xaxis: byScore() });
chart("accuracy", "Accuracy", "Solid: after the round, with 95% intervals. Dotted: sampled during it.", accuracy(),
  { xaxis: byScore(), yaxis: { tickformat: ".0%", rangemode: "tozero" } });
chart("outcomes", "Outcomes", "By round and stage.",
  bars(graded, (row) => row.outcome, "n", byStage, (name) => OUTCOMES.get(name))
    .sort((a, b) => outcomes.indexOf(a.name) - outcomes.indexOf(b.name)), shares);
chart("sources", "Where the examples came from", "By the stage that played them.", bars(DATA.sources, source, "n"));
chart("loss", "Loss", "One line for each round. A long one shows means of steps.", losses(),
  { xaxis: { title: { text: "step", standoff: 4 } }, yaxis: {} });
chart("strategies", "Strategy shares", "Of first attempts, by round and stage.",
  bars(labelled, (row) => row.label, "n", byStage), shares);
chart("tokens", "Sampled tokens by stage", "Without prompts.", bars(spent, (row) => row.stage, "completion_tokens"));
chart("roles", "Tokens by role", "A prompt counts once for each sample and turn.",
  bars([...written, ...read], (row) => row.role, "tokens"));
chart("time", "Seconds by stage", "Of finished stages. Training is by role.", bars(DATA.times, (row) => row.stage, "seconds"));
pending.forEach((plot) => Plotly.newPlot(...plot)); // once all cards are there, and have their width

// Episodes

// A long text scrolls, so the keyboard must be able to reach it.
const block = (text) => Object.assign(element("pre", "", text), text.length > 300 || text.split("\n").length > 12 ? { tabIndex: 0 } : {});
const said = (kind, who, text) => element("div", `said ${kind}`, element("span", "quiet", who), block(text));
const tag = (text, kind = "") => element("span", `tag ${kind}`, text);
const question = (family) => family.find((e) => !e.parent_id && e.turns.length)?.turns[0].messages.at(-1)?.content;

function sketch(boxes) {
  return element("div", "sketch", ...boxes.map(([label, left, top, right, bottom], i) => {
    const box = element("div", "", label);
    const edges = { left, top, width: right - left, height: bottom - top };
    for (const [name, share] of Object.entries(edges)) box.style[name] = `${100 * share}%`;
    box.style.color = COLOURS[i % COLOURS.length];
    return box;
  }));
}

// An episode, and inside it those that build on it. An opening that was just shown is not shown again.
function tree(episode, family, marked, shown) {
  const head = element("div", "head",
    tag(episode.outcome, episode.outcome), episode.label && tag(episode.label),
    episode.assisted && tag("with help from the solution"), ...episode.trains.map((role) => tag(`example for the ${role}`)),
    element("span", "quiet", episode.episode_id, episode.outcome !== "ungraded" && ` · reward ${+episode.reward.toFixed(3)}`));
  const opening = JSON.stringify(episode.turns[0]?.messages), again = opening === shown.opening;
  shown.opening = opening;
  const turns = episode.turns.flatMap((turn, i) => [
    ...(again && !i ? [] : turn.messages).map((message) => said("", message.role, message.content)),
    said("reply", i < episode.notes ? "note" : episode.role, turn.text),
  ]);
  const children = family.filter((other) => other.parent_id === episode.episode_id);
  return element("div", marked.includes(episode) ? "episode match" : "episode", head, ...turns,
    episode.boxes.length > 0 && sketch(episode.boxes), episode.feedback && said("feedback", "feedback", episode.feedback),
    ...children.map((child) => tree(child, family, marked, { ...shown })));
}

function task(family, marked, ...notes) {
  const node = element("details", "", element("summary", "",
    element("b", "", family[0].task_id), ...notes, element("span", "", question(family)?.slice(0, 300))));
  const roots = family.filter((episode) => !family.some((other) => other.episode_id === episode.parent_id));
  const shown = {};
  node.addEventListener("toggle", () => node.append(...roots.map((root) => tree(root, family, marked, shown))), { once: true });
  return node;
}

document.querySelectorAll(".changes").forEach((section, i) => {
  for (const pair of CHANGED[i]) {
    section.querySelector(DATA.gained[i].includes(pair[0].task_id) ? ".gained" : ".lost").append(task(pair, []));
  }
});

TASKS.sort(([a], [b]) => b.round - a.round || a.task_id.localeCompare(b.task_id, "en", { numeric: true }));
const texts = new Map(TASKS.flat().map((episode) => [episode, [
  episode.episode_id, episode.label, episode.feedback,
  ...episode.turns.flatMap((turn) => [turn.text, ...turn.messages.map((message) => message.content)]),
].join("\n").toLowerCase()]));
const field = (episode, key) => String(key === "stage" ? episode.reported_stage : episode[key]);
const filters = ["round", "stage", "role", "outcome"].map((key) => {
  const values = distinct(TASKS.flat().map((episode) => field(episode, key))).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const options = [new Option(`any ${key}`, ""), ...values.map((value) => new Option(value, value))];
  return Object.assign(element("select", "", ...options), { name: key, ariaLabel: key });
});
byId("filters").append(...filters);

let waiting = [];
function more() {
  for (const [family, marked] of waiting.splice(0, PAGE)) {
    const tries = family.filter((episode) => episode.outcome !== "ungraded" && !episode.parent_id);
    const right = tries.filter((episode) => episode.outcome === "correct").length;
    const later = family.filter((episode) => episode.outcome === "correct" && episode.parent_id).length;
    byId("tasks").append(task(family, marked, tag(`round ${family[0].round}`), tries.length > 0 && tag(field(tries[0], "stage")),
      tries.length > 0 && tag(`${right} of ${tries.length} right`, right ? "correct" : "wrong"),
      later > 0 && tag(`${later} later`, "correct")));
  }
  byId("more").hidden = !waiting.length;
}

function search() {
  const text = byId("search").value.toLowerCase(), set = filters.filter((filter) => filter.value);
  const fits = (episode) => texts.get(episode).includes(text) && set.every(({ name, value }) => field(episode, name) === value);
  const found = TASKS.map((family) => [family, family.filter(fits)]).filter(([, marked]) => marked.length);
  byId("matches").textContent = `Matching episodes: ${found.flatMap(([, marked]) => marked).length.toLocaleString("en")}`;
  waiting = text || set.length ? found : found.map(([family]) => [family, []]);
  byId("tasks").replaceChildren();
  more();
}

byId("filters").addEventListener("input", search);
byId("more").addEventListener("click", () => {
  const first = byId("tasks").children.length;
  more();
  byId("tasks").children[first].querySelector("summary").focus(); // the button may have gone, and the focus with it
});
search();
