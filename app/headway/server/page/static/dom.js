// Small helpers for building the page. Text only ever enters it as text.

export const $ = (selector, root = document) => root.querySelector(selector);

export const clone = (template) => $(template).content.firstElementChild.cloneNode(true);

/** Set the text under each selector, and leave alone what is unchanged, since screen readers announce changes. */
export function fill(root, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    const element = $(selector, root);
    if (element.textContent !== (text ?? "")) element.textContent = text;
  }
}

export const phrases = (...parts) => parts.filter(Boolean).join(" · ");

export const score = (value) => value?.toFixed(2) ?? "–";

/** Point a picture or video at a file, and let go of the one before. */
export function display(element, file) {
  URL.revokeObjectURL(element.src);
  if (file) element.src = URL.createObjectURL(file);
  else element.removeAttribute("src");
}
