// The place in the page's address, so that Back, reloading and links work.

/** @import { Worklist } from "./content.d.ts" */
/** @import { Study } from "viewer/study.js" */
/** @typedef {Record<string, string>} Place */

// Browsers refuse a page that rewrites its address more than about ten times a second.
const PAUSE_MS = 120;

export class Address {
  /** @type {string | null} */
  #waiting = null;
  #paused = false;

  /** @param {() => void} onChange When the reader, and not the viewer, changes the address. */
  constructor(onChange) {
    addEventListener("hashchange", () => {
      this.#waiting = null;
      onChange();
    });
  }

  /** @returns {Place} */
  read() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  }

  /** @param {Place} place @param {boolean} remember Whether Back should return to the place before it. */
  write(place, remember) {
    const hash = `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
    if (remember && hash !== location.hash) {
      this.#flush();
      history.pushState(null, "", hash);
    } else {
      this.#waiting = hash;
      if (!this.#paused) this.#flush();
    }
  }

  #flush() {
    if (this.#waiting === null) return;
    history.replaceState(null, "", this.#waiting);
    this.#waiting = null;
    if (this.#paused) return;
    this.#paused = true;
    setTimeout(() => {
      this.#paused = false;
      this.#flush();
    }, PAUSE_MS);
  }
}

/** Finds the place that an address names: `patient` or `image`; in a list of images also `entry` and `beside`. */
export class Finder {
  /** @param {Study} study @param {Place} place */
  constructor(study, place) {
    const { images, patients } = study.content;
    this.study = study;
    this.image = images.ids.indexOf(place.image);
    this.listed = place.entry ? images.ids.indexOf(place.entry) : this.image;
    this.beside = images.ids.indexOf(place.beside);
    this.patient = place.image ? study.patientOf(this.image) : patients.ids.indexOf(place.patient);
  }

  /** @param {Worklist} list @param {number} entry */
  isAt(list, entry) {
    const row = list.rows[entry];
    if (list.level === "patients") return row === this.patient;
    if (this.listed < 0) return this.study.patientOf(row) === this.patient;
    return row === this.listed && (this.beside < 0 || list.beside?.[entry] === this.beside);
  }

  /** The image asked for, if it can be stepped to from `opening`. @param {number} opening */
  imageNear(opening) {
    const { first, last } = this.study.spanOf(opening);
    return first <= this.image && this.image <= last ? this.image : opening;
  }
}
