// The report's charts, drawn by Plotly from DATA.

const OUTCOME_COLOURS = new Map([
  ["correct", "#1a9667"],
  ["scored", "#3b7dc8"],
  ["wrong", "#c8483b"],
  ["unparsed", "#8b5fbf"],
  ["truncated", "#e08a1e"],
  ["timeout", "#6b7686"],
  ["error", "#1d2430"],
  ["agreed", "#2a9db0"],
  ["dissented", "#b5793f"],
  ["unknown", "#b9c0ca"],
]);
const ROUNDS = distinct(DATA.counts.map((row) => String(row.round)));
const GRADED_COUNTS = DATA.counts.filter((row) => row.outcome !== "ungraded");
const TOKEN_COUNTS = DATA.counts.filter((row) => row.prompt_tokens || row.completion_tokens);

// Labels

const plain = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const setLabel = (name) => (name === "validation" && DATA.chosen_by === "training" ? "training tasks" : name);
const stageLabel = (stage) => (DATA.assisted.includes(stage) ? `${stage} (with help)` : stage);
const roundAndStage = (row) => `${row.round} ${stageLabel(row.stage)}`;

// A function that gives each name its own colour, for one chart.
function palette() {
  const colours = new Map();
  return (name) => {
    if (!colours.has(name)) {
      const hue = (colours.size * 137) % 360; // the golden angle keeps further colours apart
      colours.set(name, COLOURS[colours.size] ?? `hsl(${hue}, 45%, 70%)`);
    }
    return colours.get(name);
  };
}

// Traces

// Stacked bars of the sums of a column: a stack for each value of `stackOf`, and a colour for each of `nameOf`.
function bars(rows, { nameOf, column, stackOf = (row) => row.round, colourOf = palette() }) {
  const stacks = distinct(rows.map(stackOf));
  const height = (name, stack) =>
    rows.filter((row) => nameOf(row) === name && stackOf(row) === stack).reduce((sum, row) => sum + row[column], 0);
  return distinct(rows.map(nameOf)).map((name) => ({
    type: "bar",
    name: plain(name),
    marker: { color: colourOf(name) },
    x: stacks.map(plain),
    y: stacks.map((stack) => height(name, stack)),
  }));
}

function rewardTraces() {
  if (!DATA.graded) return [];
  const colourOf = palette();
  return Object.keys(DATA.scores[0]).map((name) => ({
    name: plain(setLabel(name)),
    mode: "lines+markers",
    line: { color: colourOf(name) },
    x: DATA.places,
    y: DATA.scores.map((round) => round[name].reward),
  }));
}

// A metric keeps its colour in every set, and the validation set's lines are dotted.
function metricTraces() {
  const colourOf = palette();
  return Object.keys(DATA.scores[0] ?? {}).flatMap((name) => {
    const byRound = DATA.scores.map((round) => new Map(Object.entries(round[name].metrics)));
    return distinct(byRound.flatMap((metrics) => [...metrics.keys()])).map((metric) => ({
      name: plain(`${setLabel(name)}: ${metric}`),
      mode: "lines+markers",
      line: { color: colourOf(metric), dash: name === "validation" ? "dot" : "solid" },
      x: DATA.places,
      y: byRound.map((metrics) => metrics.get(metric) ?? null),
    }));
  });
}

function accuracyTraces() {
  const colourOf = palette();
  const hasAccuracy = (name) => DATA.scores.every((round) => round[name].has_accuracy);
  const scored = Object.keys(DATA.scores[0] ?? {}).filter(hasAccuracy).map((name) => {
    const scores = DATA.scores.map((round) => round[name]);
    return {
      name: plain(setLabel(name)),
      mode: "lines+markers",
      line: { color: colourOf(name) },
      x: DATA.places,
      y: scores.map((score) => score.accuracy),
      error_y: {
        array: scores.map((score) => score.high - score.accuracy),
        arrayminus: scores.map((score) => score.accuracy - score.low),
        thickness: 1,
      },
    };
  });
  const sampled = Object.entries(DATA.training).map(([name, shares]) => ({
    name: plain(`training: ${name}`),
    mode: "lines+markers",
    line: { color: colourOf(name), dash: "dot" },
    x: shares.map(([round]) => String(round)),
    y: shares.map(([, share]) => share),
  }));
  return [...scored, ...sampled];
}

function outcomeTraces() {
  const outcomes = [...OUTCOME_COLOURS.keys()];
  const traces = bars(GRADED_COUNTS, {
    nameOf: (row) => row.outcome,
    column: "n",
    stackOf: roundAndStage,
    colourOf: (outcome) => OUTCOME_COLOURS.get(outcome),
  });
  return traces.sort((one, other) => outcomes.indexOf(one.name) - outcomes.indexOf(other.name));
}

function sourceTraces() {
  const hasSeveralRoles = distinct(DATA.sources.map((row) => row.role)).length > 1;
  function nameOf(row) {
    let name = stageLabel(row.stage);
    if (row.label) name += `, ${row.label}`;
    if (hasSeveralRoles) name += ` → ${row.role}`;
    return name;
  }
  return bars(DATA.sources, { nameOf, column: "n" });
}

// A role's rounds follow each other along the axis of steps.
function lossTraces() {
  const colourOf = palette();
  const stepsSoFar = new Map();
  return DATA.losses.map(({ name, round, steps, width, points }) => {
    const earlierSteps = stepsSoFar.get(name) ?? 0;
    stepsSoFar.set(name, earlierSteps + steps);
    return {
      name: plain(name),
      legendgroup: plain(name),
      showlegend: earlierSteps === 0,
      text: `round ${round}`,
      mode: points.length > 1 ? "lines" : "markers",
      line: { color: colourOf(name), width: 1.5 },
      x: points.map((_, index) => earlierSteps + Math.min(steps, (index + 1) * width)),
      y: points,
    };
  });
}

function stepTraces(...names) {
  const colourOf = palette();
  return DATA.steps
    .filter(({ name }) => names.includes(name))
    .map(({ name, x, y }) => ({
      name: name.replace("_", " "),
      mode: y.length > 1 ? "lines" : "markers",
      line: { color: colourOf(name), width: 1.5 },
      x,
      y,
    }));
}

function strategyTraces() {
  const labelled = GRADED_COUNTS.filter((row) => row.label && row.first);
  return bars(labelled, { nameOf: (row) => row.label, column: "n", stackOf: roundAndStage });
}

function roleTraces() {
  const rows = [
    ...TOKEN_COUNTS.map((row) => ({ round: row.round, name: `${row.role}, sampled`, tokens: row.completion_tokens })),
    ...TOKEN_COUNTS.map((row) => ({ round: row.round, name: `${row.role}, prompts`, tokens: row.prompt_tokens })),
  ];
  return bars(rows, { nameOf: (row) => row.name, column: "tokens" });
}

// Layouts. Plotly writes into the one that it is given, so each chart has a new one.

function roundAxis(rounds) {
  return { title: { text: "round", standoff: 4 }, type: "category", categoryorder: "array", categoryarray: rounds };
}

const scoredRoundAxis = () => roundAxis(distinct([...DATA.places, ...ROUNDS])); // the base model has a place too

const stepAxis = () => ({ title: { text: "step", standoff: 4 } });

function sharesLayout() {
  return { barnorm: "fraction", xaxis: { type: "category", automargin: true }, yaxis: { tickformat: ".0%" } };
}

function defaultLayout() {
  return {
    height: 250,
    margin: { l: 44, r: 8, t: 8, b: 36 },
    font: { family: "system-ui, sans-serif", size: 11 },
    barmode: "stack",
    showlegend: true,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: roundAxis(ROUNDS),
    yaxis: { rangemode: "tozero" },
  };
}

// Charts

const CHARTS = [
  {
    id: "reward",
    title: "Mean reward",
    note: "After the round.",
    traces: rewardTraces(),
    layout: { xaxis: scoredRoundAxis() },
  },
  {
    id: "metrics",
    title: "Reward by part",
    note: "Means after the round, before any weights.",
    traces: metricTraces(),
    layout: { xaxis: scoredRoundAxis() },
  },
  {
    id: "accuracy",
    title: "Accuracy",
    note: "Solid: after the round, with 95% intervals. Dotted: sampled during it.",
    traces: accuracyTraces(),
    layout: { xaxis: scoredRoundAxis(), yaxis: { tickformat: ".0%", rangemode: "tozero" } },
  },
  {
    id: "outcomes",
    title: "Outcomes",
    note: "By round and stage.",
    traces: outcomeTraces(),
    layout: sharesLayout(),
  },
  {
    id: "sources",
    title: "Where the examples came from",
    note: "By the stage that played them.",
    traces: sourceTraces(),
  },
  {
    id: "loss",
    title: "Loss",
    note: "One line for each round. A long one shows means of steps.",
    traces: lossTraces(),
    layout: { xaxis: stepAxis(), yaxis: {} },
  },
  {
    id: "step-reward",
    title: "Reward by step",
    note: "Without help. Tasks that are always solved are drawn less, so this understates the model.",
    traces: stepTraces("reward"),
    layout: { xaxis: stepAxis() },
  },
  {
    id: "step-entropy",
    title: "Entropy by step",
    note: "In nats a token. Near 0, a group's answers are all the same.",
    traces: stepTraces("entropy"),
    layout: { xaxis: stepAxis() },
  },
  {
    id: "step-length",
    title: "Length by step",
    note: "Sampled tokens of an episode.",
    traces: stepTraces("length"),
    layout: { xaxis: stepAxis() },
  },
  {
    id: "step-mismatch",
    title: "Sampler against trainer",
    note: "The mean distance between their log-probabilities of a token.",
    traces: stepTraces("mismatch"),
    layout: { xaxis: stepAxis(), yaxis: { rangemode: "tozero", exponentformat: "e" } },
  },
  {
    id: "step-shares",
    title: "Shares by step",
    note: "Groups with equal rewards and those that help made mixed, tokens capped, and episodes cut off.",
    traces: stepTraces("uniform", "helped", "capped", "cut_off"),
    layout: { xaxis: stepAxis(), yaxis: { tickformat: ".0%", rangemode: "tozero" } },
  },
  {
    id: "strategies",
    title: "Strategy shares",
    note: "Of first attempts, by round and stage.",
    traces: strategyTraces(),
    layout: sharesLayout(),
  },
  {
    id: "tokens",
    title: "Sampled tokens by stage",
    note: "Without prompts.",
    traces: bars(TOKEN_COUNTS, { nameOf: (row) => row.stage, column: "completion_tokens" }),
  },
  {
    id: "roles",
    title: "Tokens by role",
    note: "A prompt counts once for each sample and turn.",
    traces: roleTraces(),
  },
  {
    id: "time",
    title: "Seconds by stage",
    note: "Of finished stages. Training is by role.",
    traces: bars(DATA.times, { nameOf: (row) => row.stage, column: "seconds" }),
  },
];

function drawCharts() {
  const charts = CHARTS.filter((chart) => chart.traces.length > 0);
  for (const { id, title, note } of charts) {
    const plot = Object.assign(element("div", ""), { id, role: "img", ariaLabel: `A chart: ${title}` });
    byId("charts").append(element("div", "card", element("h2", "", title), element("p", "quiet", note), plot));
  }
  // The cards have their width only once all are there.
  for (const { id, traces, layout } of charts) {
    Plotly.newPlot(byId(id), traces, { ...defaultLayout(), ...layout }, { responsive: true, displayModeBar: false });
  }
}
