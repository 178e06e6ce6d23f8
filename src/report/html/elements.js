// @ts-check
// Makes elements and writes figures. Whatever comes from a cluster goes into the page as text nodes, never as markup.
"use strict";

/** @typedef {Node | string | false | null | undefined} Child */

const SVG_TAGS = ["svg", "path", "text"];

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
function make(tag, attributes, ...children) {
  const space = SVG_TAGS.includes(tag) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = document.createElementNS(space, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  fill(element, children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

/** Its key finds it again after the page has been redrawn, so that it keeps the focus.
 * @param {string} key @param {string} label @param {() => void} press */
function button(key, label, press) {
  const element = make("button", { "data-key": key }, label);
  element.addEventListener("click", press);
  return element;
}

/** @param {string} text @param {string} tone */
function tag(text, tone) {
  return make("span", { class: `tag ${tone}` }, text);
}

/** As in the terminal: with cents below $100, and a minus for a cost that rises. @param {number} amount */
function dollars(amount) {
  if (Math.abs(amount) < 0.005) return "$0";
  return `${amount < 0 ? "-" : ""}$${figure(Math.abs(amount), Math.abs(amount) < 100 ? 2 : 0)}`;
}

/** @param {number} amount @param {number} decimals */
function figure(amount, decimals) {
  return amount.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** @param {number} number @param {string} noun */
function count(number, noun) {
  return `${figure(number, 0)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {string} time In RFC 3339. */
function moment(time) {
  return `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
}

/** @template T @param {T[]} all @param {(each: T) => number} amount */
function sum(all, amount) {
  return all.reduce((total, each) => total + amount(each), 0);
}
