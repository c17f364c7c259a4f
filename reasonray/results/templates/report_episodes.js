// The report's episodes: the tasks that were gained and lost, from CHANGED, and the browser, from TASKS.
// A family is the episodes of one task that are shown together.

const TASKS_PER_PAGE = 25;
const FILTERS = ["round", "stage", "role", "outcome"];

const tag = (text, kind = "") => element("span", `tag ${kind}`, text);
const compareNaturally = (one, other) => one.localeCompare(other, "en", { numeric: true });

// One episode

function messageView(kind, speaker, text) {
  const block = element("pre", "", text);
  const scrolls = text.length > 300 || text.split("\n").length > 12;
  if (scrolls) block.tabIndex = 0; // so that the keyboard can reach it
  return element("div", `said ${kind}`, element("span", "quiet", speaker), block);
}

// The boxes that an answer drew. Their edges are shares of the picture.
function sketchView(boxes) {
  const views = boxes.map(([label, left, top, right, bottom], index) => {
    const box = element("div", "", label);
    const geometry = { left, top, width: right - left, height: bottom - top };
    for (const [property, share] of Object.entries(geometry)) box.style[property] = `${100 * share}%`;
    box.style.color = COLOURS[index % COLOURS.length];
    return box;
  });
  return element("div", "sketch", ...views);
}

function headView(episode) {
  const reward = episode.outcome === "ungraded" ? "" : ` · reward ${Number(episode.reward.toFixed(3))}`;
  return element(
    "div",
    "head",
    tag(episode.outcome, episode.outcome),
    episode.label && tag(episode.label),
    episode.assisted && tag("with help from the solution"),
    ...episode.trains.map((role) => tag(`example for the ${role}`)),
    element("span", "quiet", episode.episode_id, reward),
  );
}

const openingOf = (episode) => JSON.stringify(episode.turns[0]?.messages);

// An episode, and inside it those that build on it. It leaves out its opening if that is `shownOpening`.
function episodeView(episode, family, matches, shownOpening) {
  const opening = openingOf(episode);
  const turns = episode.turns.flatMap((turn, index) => {
    const messages = index === 0 && opening === shownOpening ? [] : turn.messages;
    const speaker = index < episode.notes ? "note" : episode.role;
    return [
      ...messages.map((message) => messageView("", message.role, message.content)),
      messageView("reply", speaker, turn.text),
    ];
  });
  const children = family.filter((other) => other.parent_id === episode.episode_id);
  return element(
    "div",
    matches.includes(episode) ? "episode match" : "episode",
    headView(episode),
    ...turns,
    episode.boxes.length > 0 && sketchView(episode.boxes),
    episode.feedback && messageView("feedback", "feedback", episode.feedback),
    ...children.map((child) => episodeView(child, family, matches, opening)),
  );
}

// One task

function questionOf(family) {
  const firstAttempt = family.find((episode) => !episode.parent_id && episode.turns.length > 0);
  return firstAttempt?.turns[0].messages.at(-1)?.content;
}

// A line that opens to show the family. Its episodes are built only then.
function taskView(family, matches, tags) {
  const question = element("span", "", questionOf(family)?.slice(0, 300));
  const details = element("details", "", element("summary", "", element("b", "", family[0].task_id), ...tags, question));
  function showEpisodes() {
    const roots = family.filter((episode) => !family.some((other) => other.episode_id === episode.parent_id));
    let shownOpening;
    for (const root of roots) {
      details.append(episodeView(root, family, matches, shownOpening));
      shownOpening = openingOf(root);
    }
  }
  details.addEventListener("toggle", showEpisodes, { once: true });
  return details;
}

function showChangedTasks() {
  document.querySelectorAll(".changes").forEach((section, evalSet) => {
    for (const family of CHANGED[evalSet]) {
      const wasGained = DATA.gained[evalSet].includes(family[0].task_id);
      section.querySelector(wasGained ? ".gained" : ".lost").append(taskView(family, [], []));
    }
  });
}

// The browser

const filterValue = (episode, name) => String(name === "stage" ? episode.reported_stage : episode[name]);

function searchableText(episode) {
  const turns = episode.turns.flatMap((turn) => [turn.text, ...turn.messages.map((message) => message.content)]);
  return [episode.episode_id, episode.label, episode.feedback, ...turns].join("\n").toLowerCase();
}

function filterView(name) {
  const values = distinct(TASKS.flat().map((episode) => filterValue(episode, name))).sort(compareNaturally);
  const options = [new Option(`any ${name}`, ""), ...values.map((value) => new Option(value, value))];
  return Object.assign(element("select", "", ...options), { name, ariaLabel: name });
}

// A family's round and stage, how many of its first attempts were right, and how many later episodes were.
function familyTags(family) {
  const tags = [tag(`round ${family[0].round}`)];
  const attempts = family.filter((episode) => episode.outcome !== "ungraded" && !episode.parent_id);
  if (attempts.length > 0) {
    const count = (outcome) => attempts.filter((episode) => episode.outcome === outcome).length;
    const right = count("correct");
    tags.push(tag(filterValue(attempts[0], "stage")));
    if (count("agreed")) {
      tags.push(tag(`${count("agreed")} of ${attempts.length} agreed`));
    } else if (right || !(count("unknown") || count("scored"))) {
      tags.push(tag(`${right} of ${attempts.length} right`, right ? "correct" : "wrong"));
    }
  }
  const rightLater = family.filter((episode) => episode.outcome === "correct" && episode.parent_id).length;
  if (rightLater > 0) tags.push(tag(`${rightLater} later`, "correct"));
  return tags;
}

function startBrowser() {
  TASKS.sort(([one], [other]) => other.round - one.round || compareNaturally(one.task_id, other.task_id));
  const texts = new Map(TASKS.flat().map((episode) => [episode, searchableText(episode)]));
  const filters = FILTERS.map(filterView);
  let unshown = []; // the families that were found and are not yet on the page, each with the episodes to mark

  function showPage() {
    for (const { family, matches } of unshown.splice(0, TASKS_PER_PAGE)) {
      byId("tasks").append(taskView(family, matches, familyTags(family)));
    }
    byId("more").hidden = unshown.length === 0;
  }

  function search() {
    const text = byId("search").value.toLowerCase();
    const chosen = filters.filter((filter) => filter.value);
    const isMatch = (episode) =>
      texts.get(episode).includes(text) && chosen.every(({ name, value }) => filterValue(episode, name) === value);
    const found = TASKS.map((family) => ({ family, matches: family.filter(isMatch) }))
      .filter(({ matches }) => matches.length > 0);
    const count = found.flatMap(({ matches }) => matches).length;
    byId("matches").textContent = `Matching episodes: ${count.toLocaleString("en")}`;

    const isNarrowed = text !== "" || chosen.length > 0;
    unshown = isNarrowed ? found : found.map(({ family }) => ({ family, matches: [] }));
    byId("tasks").replaceChildren();
    showPage();
  }

  byId("filters").append(...filters);
  byId("filters").addEventListener("input", search);
  byId("more").addEventListener("click", () => {
    const firstNew = byId("tasks").children.length;
    showPage();
    byId("tasks").children[firstNew].querySelector("summary").focus(); // the button may have gone, and the focus with it
  });
  search();
}
