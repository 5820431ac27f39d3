// Build and update elements. Text only ever becomes a text node, so nothing that a peer wrote is markup.

const SVG = new Set(["svg", "g", "rect", "line", "path", "circle", "text", "title"]);
const present = (value) => value !== false && value !== null && value !== undefined && value !== "";
const nodes = (children) => children.flat(Infinity).filter(present);

/** h("button.primary", {onclick}, "Save"). The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Make `parent` show `children`, keeping what is unchanged: a live update must not move focus or selection. */
export function patch(parent, ...children) {
  const identity = (node) => `${node.nodeName} ${node.getAttribute?.("data-key") ?? ""}`;
  const unused = [...parent.childNodes];
  const wanted = nodes(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const at = unused.findIndex((node) => identity(node) === identity(fresh));
    return at < 0 ? fresh : update(unused.splice(at, 1)[0], fresh);
  });
  for (const node of unused) node.remove();
  wanted.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const handler of ["onclick", "onchange", "onsubmit"]) node[handler] = fresh[handler];
  patch(node, [...fresh.childNodes]);
  if (node instanceof HTMLOptionElement && node.selected !== node.defaultSelected) node.selected = node.defaultSelected;
  return node;
}
