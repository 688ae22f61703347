// The list beside the image. Only the entries in view are in the page, so its length costs nothing.

import { badge, clamp, counted, find, make } from "viewer/dom.js";
import { cell } from "viewer/study.js";

/** @import { Verdict, Worklist } from "./content.d.ts" */
/** @import { Study } from "viewer/study.js" */

const MOST_HEIGHT = 8e6; // pixels; browsers lay out no taller element, so a longer list scrolls faster

/** What one entry of a list is. @param {Worklist} list */
export function nounOf(list) {
  if (list.beside) return "pair";
  return list.level === "patients" ? "patient" : "image";
}

/** Failed or incomplete, be it with a finding. @param {Verdict | null} verdict */
function isUnfinished(verdict) {
  return verdict !== null && (verdict.tone === "undecided" || verdict.results.includes("incomplete", 1));
}

/** @param {number} share */
function percent(share) {
  return `${100 * share}%`;
}

export class WorklistView {
  /** @param {Study} study @param {(entry: number) => void} onPick */
  constructor(study, onPick) {
    this.study = study;
    this.list = study.content.lists[0];
    /** @type {number[]} The entries that pass the filters. */
    this.entries = [];
    this.selected = -1;
    this.box = find("#entries", HTMLElement);
    this.rows = find("#entry-rows", HTMLElement);
    this.height = Number.parseFloat(getComputedStyle(this.box).getPropertyValue("--entry-height"));
    this.box.onscroll = () => this.#draw();
    this.box.onclick = ({ target }) => {
      const picked = target instanceof Element ? target.closest(".entry") : null;
      if (picked instanceof HTMLElement) onPick(Number(picked.dataset.entry));
    };
    new ResizeObserver(() => this.select(this.selected)).observe(this.box);
  }

  /** @param {Worklist} list @param {number[]} entries */
  fill(list, entries) {
    this.list = list;
    this.entries = entries;
    this.rows.style.height = `${Math.min(MOST_HEIGHT, entries.length * this.height)}px`;
    this.rows.replaceChildren();
    this.box.scrollTop = 0;
    const all = counted(list.rows.length, nounOf(list));
    const words = [entries.length < list.rows.length ? `${entries.length.toLocaleString("en")} of ${all}.` : `${all}.`];
    const reading = this.study.reading(list, list.level);
    const threshold = reading?.threshold_probability ?? null;
    const what = threshold === null ? "the likeliest class" : "a finding";
    const limit = threshold === null ? "" : `; threshold ${threshold.toFixed(2)}`;
    if (reading) words.push(`Probability of ${what} (${reading.model})${limit}.`);
    find("#listed", HTMLElement).textContent = words.join(" ");
  }

  /** Marks an entry, and scrolls it into view. @param {number} entry */
  select(entry) {
    this.selected = entry;
    const top = this.entries.indexOf(entry) * this.height;
    const offset = this.box.scrollTop * this.#speed();
    this.box.scrollTop = clamp(offset, top + this.height - this.box.clientHeight, top) / this.#speed();
    this.#draw();
  }

  /** Pixels of the whole list for each one scrolled. */
  #speed() {
    const whole = this.entries.length * this.height;
    return whole <= MOST_HEIGHT ? 1 : (whole - this.box.clientHeight) / (MOST_HEIGHT - this.box.clientHeight);
  }

  #draw() {
    const { scrollTop, clientHeight } = this.box;
    const offset = scrollTop * this.#speed();
    const first = Math.max(0, Math.floor(offset / this.height));
    const inView = this.entries.slice(first, Math.ceil((offset + clientHeight) / this.height) + 1);
    // An element that is replaced between the press and the release of a button gets no click.
    const drawn = new Map([...this.rows.querySelectorAll(":scope > div")].map((element) => [element.id, element]));
    inView.forEach((entry, number) => {
      const kept = drawn.get(`entry-${entry}`);
      const element = kept instanceof HTMLElement ? kept : this.rows.appendChild(this.#element(entry));
      drawn.delete(element.id);
      element.style.top = `${scrollTop - offset + (first + number) * this.height}px`;
      element.ariaSelected = String(entry === this.selected);
      element.ariaPosInSet = String(first + number + 1);
      element.ariaSetSize = String(this.entries.length);
    });
    for (const element of drawn.values()) element.remove();
    this.box.setAttribute("aria-activedescendant", inView.includes(this.selected) ? `entry-${this.selected}` : "");
  }

  /** @param {number} entry */
  #element(entry) {
    const { study, list } = this;
    const row = list.rows[entry];
    const id = study.content[list.level].ids[row];
    const verdict = study.verdict(list, list.level, row);
    const title = make("div", "", make("span", "name", make("bdi", "", id)), ...this.#probability(row));
    const element = make("div", `entry ${verdict?.tone ?? ""}`, title, make("div", "", ...this.#summary(entry)));
    element.classList.toggle("undecided", isUnfinished(verdict));
    element.id = `entry-${entry}`;
    element.dataset.entry = String(entry);
    element.role = "option";
    element.title = id;
    return element;
  }

  /** The number, and a bar of it on which a tick marks the threshold. @param {number} row */
  #probability(row) {
    const { study, list } = this;
    const reading = study.reading(list, list.level);
    const probability = reading?.probabilities[row] ?? null;
    if (!reading || probability === null) return [];
    const bar = make("i", "");
    bar.style.width = percent(probability);
    const meter = make("span", "meter", bar);
    if (reading.threshold_probability !== null) {
      meter.appendChild(make("b", "")).style.left = percent(reading.threshold_probability);
    }
    // What was not scored could only raise it.
    const atLeast = isUnfinished(study.verdict(list, list.level, row)) ? "≥ " : "";
    return [make("span", "probability", atLeast + probability.toFixed(2)), meter];
  }

  /** @param {number} entry */
  #summary(entry) {
    const { study, list } = this;
    const row = list.rows[entry];
    const facts = study.facts(list.level, row);
    const remark = list.remarks && cell(list.remarks, entry);
    const verdict = study.verdict(list, list.level, row);
    if (list.beside && remark) {
      const splits = `${facts.split} and ${study.facts("images", list.beside[entry]).split}`;
      return [badge(remark.text, remark.warning ? "undecided" : ""), make("span", "note", splits)];
    }
    if (!verdict) {
      const truth = facts.truth ? [badge(facts.truth, facts.ill ? "ill" : "")] : [];
      return [...truth, make("span", "note", facts.split)];
    }
    const badges = verdict.results.map((result, number) => badge(result, number ? "undecided" : verdict.tone));
    const notes = [remark?.text, facts.problem, ...verdict.outcomes].filter(Boolean);
    const parts = [...badges, make("span", "note", notes.join(" · "))];
    if (list.level === "images") return parts;
    const { count, of } = study.flagged(list, row);
    return of > 1 ? [...parts, make("span", "flagged", `${count}/${of} flagged`)] : parts;
  }
}
