"""From files to images, patients and series: one answer for `prepare` and `predict`."""
