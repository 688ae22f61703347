// Where the reader is: which list, which entry of it, and which image.

import { Address, Finder } from "viewer/address.js";
import { aboutImage, legend } from "viewer/details.js";
import { clamp, find } from "viewer/dom.js";
import { Filters } from "viewer/filters.js";
import { Stage } from "viewer/stage.js";
import { Strip } from "viewer/strip.js";
import { nounOf, WorklistView } from "viewer/worklist.js";

/** @import { Worklist } from "./content.d.ts" */
/** @import { Query } from "viewer/filters.js" */
/** @import { Study } from "viewer/study.js" */

const NONE = -1;
const NEIGHBOURS = [1, -1, 2, -2]; // slices from the one shown
const REST_MS = 80; // after a jump, other pictures are fetched only once its own has had time to appear

export class Viewer {
  entry = NONE;
  image = NONE;
  /** @type {number[]} The entries that pass the filters. */
  entries = [];
  #resting = 0;

  /** @param {Study} study */
  constructor(study) {
    this.study = study;
    this.root = find("#viewer", HTMLElement);
    this.inReport = document.body.classList.contains("report");
    this.list = study.content.lists[0];
    this.stage = new Stage(study);
    this.strip = new Strip(study, (image) => this.slide(image));
    this.worklist = new WorklistView(study, (entry) => this.open(entry));
    this.filters = new Filters(study, (list, query, typed) => this.#filter(list, query, typed));
    this.address = new Address(() => this.followAddress());
  }

  followAddress() {
    const place = this.address.read();
    const { lists } = this.study.content;
    const finder = new Finder(this.study, place);
    const named = lists.find(({ name }) => name === place.list);
    const list = named ?? lists.find((other) => other.rows.some((_, entry) => finder.isAt(other, entry))) ?? lists[0];
    this.#choose(list, place);
    const wanted = this.entries.find((entry) => finder.isAt(list, entry));
    if (wanted === undefined) this.#showFirst();
    else this.#show(wanted, finder.imageNear(this.filters.opening(wanted)));
    const linked = place.image || place.patient;
    if (linked && wanted === undefined) this.#say(`${linked} is not in this list.`);
    if (linked || place.list) this.reveal();
  }

  /** Brings a viewer that is part of a longer page into view, and gives it the keyboard. */
  reveal() {
    if (!this.inReport) return;
    this.root.scrollIntoView();
    if (!this.root.contains(document.activeElement)) this.stage.area.focus({ preventScroll: true });
  }

  /** @param {number} entry @param {number} image */
  open(entry, image = this.filters.opening(entry)) {
    this.#show(entry, image);
    this.#record(true);
  }

  /** To another image of the same patient. @param {number} image */
  slide(image) {
    if (this.image === NONE) return;
    const { first, last } = this.study.spanOf(this.image);
    const within = clamp(image, first, last);
    if (within === this.image) return;
    this.#show(this.entry, within);
    this.stage.preload(this.#neighbours());
    this.#record(false);
  }

  /** @param {number} steps */
  stepSlice(steps) {
    this.slide(this.image + steps);
  }

  /** @param {number} steps */
  stepEntry(steps) {
    const place = clamp(this.entries.indexOf(this.entry) + steps, 0, this.entries.length - 1);
    const entry = this.entries[place] ?? NONE;
    if (entry !== this.entry) this.open(entry);
    else this.#say(`This is the ${steps > 0 ? "last" : "first"} ${nounOf(this.list)} in the list.`);
  }

  /** Within the patient, and then on down or up the list. @param {1 | -1} direction */
  stepFinding(direction) {
    const found = this.#nextFinding(direction);
    if (found) this.open(found.entry, found.image);
    else this.#say(`There is no ${direction > 0 ? "later" : "earlier"} finding in the list.`);
  }

  /** @param {1 | -1} direction */
  #nextFinding(direction) {
    const { study, list } = this;
    const here = this.entries.indexOf(this.entry);
    for (let place = here; 0 <= place && place < this.entries.length; place += direction) {
      const entry = this.entries[place];
      const { first, last } = study.imagesOf(list, entry);
      let image = direction > 0 ? first : last;
      if (place === here) image = (list.level === "patients" ? this.image : image) + direction;
      for (; first <= image && image <= last; image += direction) {
        if (study.isFinding(list, image)) return { entry, image };
      }
    }
    return null;
  }

  /** Whether there are slices to step through. */
  inSeries() {
    if (this.image === NONE) return false;
    const { first, last } = this.study.spanOf(this.image);
    return last > first;
  }

  /** @param {Worklist} list @param {Query} query @param {boolean} typed */
  #filter(list, query, typed) {
    const { entry, image } = this;
    const stays = list === this.list && !typed;
    this.#choose(list, query);
    if (stays && this.entries.includes(entry)) this.#show(entry, image);
    else this.#showFirst();
    this.#record(!typed);
  }

  #showFirst() {
    if (this.entries.length) this.#show(this.entries[0], this.filters.opening(this.entries[0]));
    else this.#show(NONE, NONE);
  }

  /** @param {Worklist} list @param {Query} query */
  #choose(list, query) {
    this.list = list;
    this.entry = NONE;
    this.entries = this.filters.apply(list, query);
    this.worklist.fill(list, this.entries);
    const noun = nounOf(list);
    find("#entry-noun", HTMLElement).textContent = noun[0].toUpperCase() + noun.slice(1);
    find("#legend", HTMLElement).replaceChildren(...legend(this.study, list));
    find("#finding-steps", HTMLElement).hidden = list.opinion === null;
  }

  /** @param {number} entry @param {number} image */
  #show(entry, image) {
    const { study, list } = this;
    const { series } = study.content.layout;
    const sameSeries = entry === this.entry && series[image] >= 0 && series[image] === series[this.image];
    if (entry !== this.entry) this.worklist.select(entry);
    this.entry = entry;
    this.image = image;
    this.#say("");
    clearTimeout(this.#resting);
    find("#slice-steps", HTMLElement).hidden = !this.inSeries();
    const about = find("#about", HTMLElement);
    if (entry === NONE) {
      this.stage.clear("Nothing fits this search and these filters.");
      this.strip.element.hidden = true;
      about.replaceChildren();
      return;
    }
    const images = list.beside ? [image, list.beside[entry]] : [image];
    this.strip.show(list, image);
    this.stage.show(list, images, !sameSeries);
    about.replaceChildren(...images.flatMap((shown) => aboutImage(study, list, shown)));
    this.#resting = setTimeout(() => this.stage.preload([...this.#neighbours(), ...this.#jumps()]), REST_MS);
  }

  #neighbours() {
    const { first, last } = this.study.spanOf(this.image);
    return NEIGHBOURS.map((step) => this.image + step).filter((image) => first <= image && image <= last);
  }

  /** The images of the next entry and of the next finding. */
  #jumps() {
    const entry = this.entries[this.entries.indexOf(this.entry) + 1];
    const images = [entry === undefined ? undefined : this.filters.opening(entry), this.#nextFinding(1)?.image];
    return images.filter((image) => image !== undefined);
  }

  /** @param {boolean} remember */
  #record(remember) {
    const { list, entry, image } = this;
    const { ids } = this.study.content.images;
    const row = list.rows[entry];
    const place = {
      list: list.name,
      ...this.filters.query(),
      image: ids[image] ?? "",
      entry: list.level === "images" && row !== image ? (ids[row] ?? "") : "",
      beside: list.beside ? (ids[list.beside[entry]] ?? "") : "",
    };
    this.address.write(place, remember);
  }

  /** @param {string} text */
  #say(text) {
    find("#notice", HTMLElement).textContent = text;
  }
}
