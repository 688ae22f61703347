// The place in the page's address, so that Back, reloading and links work.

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
