// Choosing a list, and searching and filtering all of its entries.

import { find } from "viewer/dom.js";

/** @import { Level, Worklist } from "./content.d.ts" */
/** @import { Study } from "viewer/study.js" */
/** @typedef {Record<string, string>} Query What is asked of `search` and of each facet; empty for anything. */

export const FACETS = ["result", "class", "split", "outcome"];

/** Without case or accents, so that "zoe" finds "Zoë". @param {string} text */
function folded(text) {
  return text
    .normalize("NFKD")
    .replace(/\p{Mn}/gu, "")
    .toLowerCase();
}

export class Filters {
  /** @type {Partial<Record<Level, string[]>>} */
  #searchable = {};

  /** @param {Study} study @param {(list: Worklist, query: Query, typed: boolean) => void} onChange */
  constructor(study, onChange) {
    this.study = study;
    this.list = study.content.lists[0];
    this.lists = find("#list", HTMLSelectElement);
    this.search = find("#search", HTMLInputElement);
    this.selects = new Map(FACETS.map((facet) => [facet, find(`#filter-${facet}`, HTMLSelectElement)]));
    for (const list of study.content.lists) {
      this.lists.add(new Option(`${list.title} (${list.rows.length.toLocaleString("en")})`, list.name));
    }
    this.lists.onchange = () => onChange(study.content.lists[this.lists.selectedIndex], {}, false);
    this.search.oninput = () => onChange(this.list, this.query(), true);
    for (const select of this.selects.values()) select.onchange = () => onChange(this.list, this.query(), false);
    this.#offer();
  }

  /** @returns {Query} */
  query() {
    const chosen = [...this.selects].map(([facet, select]) => [facet, select.value]);
    return { search: this.search.value, ...Object.fromEntries(chosen) };
  }

  /** Shows a query, and returns the entries that fit it. @param {Worklist} list @param {Query} query */
  apply(list, query) {
    if (list !== this.list) {
      this.list = list;
      this.#offer();
    }
    this.lists.value = list.name;
    if (this.search.value !== (query.search ?? "")) this.search.value = query.search ?? "";
    for (const [facet, select] of this.selects) {
      select.value = query[facet] ?? "";
      if (select.selectedIndex < 0) select.value = "";
      select.classList.toggle("active", select.value !== "");
    }
    const asked = [...this.selects].filter(([, select]) => select.value);
    const text = this.#text();
    return [...list.rows.keys()].filter(
      (entry) =>
        asked.every(([facet, select]) => this.#values(entry, facet).includes(select.value)) &&
        (!text || this.#patientFits(entry, text) || this.#fittingImage(entry, text) !== null),
    );
  }

  /** The image to open an entry at: the one searched for, if any. @param {number} entry */
  opening(entry) {
    const text = this.#text();
    const searched = text && this.list.level === "patients" && !this.#patientFits(entry, text);
    return (searched ? this.#fittingImage(entry, text) : null) ?? this.study.opening(this.list, entry);
  }

  #text() {
    return folded(this.search.value.trim());
  }

  /** @param {Level} level */
  #ids(level) {
    this.#searchable[level] ??= this.study.content[level].ids.map(folded);
    return this.#searchable[level];
  }

  /** The entry's own row, and the one beside it. @param {number} entry */
  #rows(entry) {
    const { rows, beside } = this.list;
    return beside ? [rows[entry], beside[entry]] : [rows[entry]];
  }

  /** @param {number} entry @param {string} text */
  #patientFits(entry, text) {
    const { study, list } = this;
    return this.#rows(entry).some((row) => {
      const patient = list.level === "patients" ? row : study.patientOf(row);
      return this.#ids("patients")[patient].includes(text);
    });
  }

  /** @param {number} entry @param {string} text */
  #fittingImage(entry, text) {
    const fits = (/** @type {number} */ image) => this.#ids("images")[image].includes(text);
    if (this.list.level === "images") return this.#rows(entry).find(fits) ?? null;
    const { first, last } = this.study.imagesOf(this.list, entry);
    for (let image = first; image <= last; image++) {
      if (fits(image)) return image;
    }
    return null;
  }

  /** @param {number} entry @param {string} facet @returns {string[]} */
  #values(entry, facet) {
    const { study, list } = this;
    const verdict = study.verdict(list, list.level, list.rows[entry]);
    if (facet === "result") return verdict?.results ?? [];
    if (facet === "outcome") return verdict?.outcomes ?? [];
    const facts = this.#rows(entry).map((row) => study.facts(list.level, row));
    if (facet === "split") return facts.map(({ split }) => split);
    return (verdict?.classes ?? []).concat(...facts.map(({ classes }) => classes));
  }

  /** Each filter offers the values that the list holds, with their counts. */
  #offer() {
    for (const [facet, select] of this.selects) {
      /** @type {Map<string, number>} */
      const counts = new Map();
      for (const entry of this.list.rows.keys()) {
        this.#values(entry, facet).forEach((value, place, values) => {
          if (value && values.indexOf(value) === place) counts.set(value, (counts.get(value) ?? 0) + 1);
        });
      }
      select.replaceChildren(new Option(`Any ${facet}`, ""));
      for (const value of [...counts.keys()].sort()) {
        select.add(new Option(`${value} (${counts.get(value)?.toLocaleString("en")})`, value));
      }
      select.hidden = !counts.size;
    }
  }
}
