// What the report's charts and its episodes share. The page defines DATA, TASKS and CHANGED before this.
// Text reaches the page only as text nodes, and reaches Plotly, which reads tags in labels, only through `plain`.

const COLOURS = ["#2b6cb0", "#e08a1e", "#1a9667", "#8b5fbf", "#c8483b", "#2aa5b8", "#a3803b", "#d267a5", "#6b7686"];

const distinct = (values) => [...new Set(values)];
const byId = (id) => document.getElementById(id);

// A child that is false, null or empty is left out, so a caller may write `condition && child`.
function element(tagName, className, ...children) {
  const node = document.createElement(tagName);
  node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}
