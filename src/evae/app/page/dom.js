export const $ = selector => document.querySelector(selector);

/** Children that are strings become text, and never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const thousands = number => number.toLocaleString("en");

/** As a person reads it. A finding that a sheet leaves unknown has a mark before its name. */
export const spoken = label => label == "?" ? "can't tell" : label.replaceAll("|", ", ").replaceAll("\x1f", "perhaps ");
